#include "layers.h"

#include "arguments.h"
#include "arrays.h"

namespace voxlace::python {
namespace {

/// Reads a `voxlace._rowwise.Activation`.
Activation to_activation(const nb::tuple& given) {
  const int kind = to_choice(given[0], "kind",
                             {"none", "relu", "leaky_relu", "silu", "gelu", "sigmoid", "tanh",
                              "gelu_tanh", "gelu_fast", "softplus"});
  return {.kind = static_cast<ActivationKind>(kind),
          .slope = to_real(given[1], "negative_slope"),
          .beta = to_real(given[2], "beta"),
          .threshold = to_real(given[3], "threshold")};
}

nb::any activate(nb::handle feats, const nb::tuple& activation) {
  const Operand rows = to_operand(feats, "feats");
  const Elementwise steps{.activation = to_activation(activation)};
  return rows.place.run([&](const Context& ctx) { return elementwise(ctx, rows.array, steps); });
}

/// Without a set, every row is real.
nb::any normalize(const CoordinateSet* set, nb::handle feats, const nb::tuple& given) {
  const Operand rows = to_operand(feats, "feats");
  const int kind = to_choice(given[0], "kind", {"batch_norm", "layer_norm", "rms_norm"});
  const Norm norm = to_norm(given, to_array);
  const bool is_padded = set != nullptr && set->is_padded();
  return rows.place.run([&](const Context& ctx) {
    if (kind > 0) return (kind == 1 ? layer_norm : rms_norm)(ctx, rows.array, norm);
    return batch_norm(ctx, rows.array, norm, is_padded ? set->active_rows(ctx) : Array());
  });
}

void bind(nb::module_& module) {
  module.def("check_activation",
             [](const nb::tuple& given) { check_activation(to_activation(given)); });
  module.def("check_norm", [](nb::handle feats, const nb::tuple& given) {
    check_norm(to_layout(feats, "feats"), to_norm(given, to_layout),
               nb::cast<std::string_view>(given[0]));
  });
  module.def(
      "check_linear",
      [](nb::handle feats, nb::handle weight) {
        check_linear(to_layout(feats, "feats"), to_layout(weight, "weight"));
      },
      "feats"_a, "weight"_a.none());
  module.def("activate", activate);
  module.def("normalize", normalize, "set"_a.none(), "feats"_a, "norm"_a);
}

const Subject subject(bind);

}  // namespace

Norm to_norm(const nb::tuple& given, Array (*read)(nb::handle, std::string_view)) {
  const auto field = [&](int place, std::string_view name) {
    return given[place].is_none() ? Array() : read(given[place], name);
  };
  return {.weight = field(1, "weight"),
          .bias = field(2, "bias"),
          .mean = field(3, "mean"),
          .var = field(4, "var"),
          .eps = to_real(given[5], "eps")};
}

}  // namespace voxlace::python
