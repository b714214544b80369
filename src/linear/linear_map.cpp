#include "voxlace/linear_map.h"

#include <utility>

#include "core/checks.h"

namespace voxlace::linear {

struct LinearMap::Data {
  std::string name;
  Types in_types;
  Types out_types;
  Apply apply;
  std::function<LinearMap()> transposed;
};

Types types_of(const Arrays& arrays) {
  Types types;
  types.reserve(arrays.size());
  for (const Array& array : arrays) types.push_back({array.shape(), array.dtype()});
  return types;
}

std::ostream& operator<<(std::ostream& out, const Types& types) {
  out << '[';
  for (const Spec& spec : types)
    out << (&spec == types.data() ? "" : ", ") << spec.dtype << spec.shape;
  return out << ']';
}

LinearMap::LinearMap(std::string name, Types in_types, Types out_types, Apply apply,
                     std::function<LinearMap()> transposed)
    : data_(std::make_shared<Data>(Data{std::move(name), std::move(in_types), std::move(out_types),
                                        std::move(apply), std::move(transposed)})) {
  for (const Types* types : {&data_->in_types, &data_->out_types}) {
    if (std::ranges::any_of(*types, is_integer, &Spec::dtype))
      fail<TypeError>(data_->name, "a linear map needs floats or complex numbers, not ", *types);
  }
}

LinearMap::LinearMap(const std::string& name, const Types& in_types, const Types& out_types,
                     const Apply& apply, const Apply& apply_transposed)
    : LinearMap(name, in_types, out_types, apply, [=] {
        const std::string other =
            name.ends_with(".T") ? name.substr(0, name.size() - 2) : name + ".T";
        return LinearMap(other, out_types, in_types, apply_transposed, apply);
      }) {}

const std::string& LinearMap::name() const { return data_->name; }
const Types& LinearMap::in_types() const { return data_->in_types; }
const Types& LinearMap::out_types() const { return data_->out_types; }
LinearMap LinearMap::T() const { return data_->transposed(); }

Arrays LinearMap::operator()(const Context& ctx, const Arrays& x) const {
  const Checks check(ctx, name());
  Arrays inputs = x;
  for (std::size_t i = 0; i < std::min(x.size(), in_types().size()); ++i) {
    if (!x[i].defined()) inputs[i] = ctx.zeros(in_types()[i].shape, in_types()[i].dtype);
    check.array("an input", inputs[i]);
  }
  if (types_of(inputs) != in_types())
    fail<TypeError>(name(), "takes ", in_types(), ", but got ", types_of(inputs));
  Arrays outputs = data_->apply(ctx, inputs);
  if (types_of(outputs) != out_types())
    fail<TypeError>(name(), "must return ", out_types(), ", but returned ", types_of(outputs));
  for (const Array& output : outputs) check.array("a result", output);
  return outputs;
}

Array LinearMap::apply(const Context& ctx, const Array& x) const {
  if (out_types().size() != 1) fail<TypeError>(name(), "returns ", out_types(), ", not one array");
  return (*this)(ctx, {x})[0];
}

}  // namespace voxlace::linear
