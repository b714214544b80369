#pragma once

#include <functional>
#include <string>

#include "voxlace/linear_map.h"

namespace voxlace::linear {

/// A function that is linear in `lin`, whatever it does with `res`, and a rule for its transpose.
/// The rule is believed: see `check_transpose`.
class CustomTranspose {
 public:
  using Function = std::function<Arrays(const Context&, const Arrays& res, const Arrays& lin)>;

  /// Names are for messages.
  CustomTranspose(std::string name, Function function);

  /// `rule` takes cotangents like the function's result, all of them defined, and returns arrays
  /// like `lin`, or one that stands for each. One that is not defined stands for zeros.
  void def_transpose(std::string name, Function rule);

  /// Runs the function. A result that differs from `out_types` is a TypeError.
  [[nodiscard]] Arrays operator()(const Context& ctx, const Types& out_types, const Arrays& res,
                                  const Arrays& lin) const;

  /// The function of `lin` alone. Its `T` runs the rule that is defined by now, or is a ValueError.
  [[nodiscard]] LinearMap bind(const Types& out_types, const Arrays& res,
                               const Types& in_types) const;

 private:
  [[nodiscard]] LinearMap bind_rule(const Types& out_types, const Arrays& res,
                                    const Types& in_types) const;

  std::string name_;
  Function function_;
  std::string rule_name_;
  Function rule_;
};

}  // namespace voxlace::linear
