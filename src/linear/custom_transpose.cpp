#include <utility>

#include "voxlace/linear_custom.h"

namespace voxlace::linear {

CustomTranspose::CustomTranspose(std::string name, Function function)
    : name_(std::move(name)), function_(std::move(function)) {
  if (!function_) fail<ValueError>(name_, "the function is empty");
}

void CustomTranspose::def_transpose(std::string name, Function rule) {
  rule_name_ = std::move(name);
  rule_ = std::move(rule);
}

Arrays CustomTranspose::operator()(const Context& ctx, const Types& out_types, const Arrays& res,
                                   const Arrays& lin) const {
  return bind(out_types, res, types_of(lin))(ctx, lin);
}

LinearMap CustomTranspose::bind(const Types& out_types, const Arrays& res,
                                const Types& in_types) const {
  return {name_, in_types, out_types,
          [function = function_, res](const Context& ctx, const Arrays& lin) {
            return function(ctx, res, lin);
          },
          [=, *this] { return bind_rule(out_types, res, in_types); }};
}

LinearMap CustomTranspose::bind_rule(const Types& out_types, const Arrays& res,
                                     const Types& in_types) const {
  if (!rule_) fail<ValueError>(name_, "has no rule for its transpose; give one with def_transpose");
  const auto apply = [rule = rule_, res, in_types](const Context& ctx, const Arrays& cotangents) {
    Arrays result = rule(ctx, res, cotangents);
    if (result.size() == 1) result = Arrays(in_types.size(), result[0]);
    for (std::size_t i = 0; i < std::min(result.size(), in_types.size()); ++i) {
      if (!result[i].defined()) result[i] = ctx.zeros(in_types[i].shape, in_types[i].dtype);
    }
    return result;
  };
  return {rule_name_, out_types, in_types, apply,
          [=, *this] { return bind(out_types, res, in_types); }};
}

}  // namespace voxlace::linear
