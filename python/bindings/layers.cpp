#include "voxlace/layers.h"

#include <nanobind/stl/pair.h>

#include "arguments.h"
#include "arrays.h"
#include "voxlace/folding.h"
#include "voxlace/group_norm.h"

namespace voxlace::python {
namespace {

/// Reads a `voxlace._layers.Activation`.
Activation to_activation(const nb::tuple& given) {
  const int kind = to_choice(given[0], "kind",
                             {"none", "relu", "leaky_relu", "silu", "gelu", "sigmoid", "tanh",
                              "gelu_tanh", "gelu_fast", "softplus"});
  return {.kind = static_cast<ActivationKind>(kind),
          .slope = to_real(given[1], "negative_slope"),
          .beta = to_real(given[2], "beta"),
          .threshold = to_real(given[3], "threshold")};
}

/// Reads a `voxlace._layers.Norm`, whose first field is its kind.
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

nb::any normalize_groups(const CoordinateSet& set, nb::handle feats, nb::handle groups,
                         nb::handle batch_size, const nb::tuple& given) {
  const Operand rows = to_operand(feats, "feats");
  const std::int64_t runs = to_int64(groups, "groups");
  const std::int64_t items = to_int64(batch_size, "batch_size");
  const Norm norm = to_norm(given, to_array);
  return rows.place.run(
      [&](const Context& ctx) { return group_norm(ctx, set, rows.array, runs, items, norm); });
}

/// A convolution of one group, a batch norm with given statistics and perhaps a ReLU, as one layer.
nb::any convolve_with_norm(const KernelRelation& relation, nb::handle feats, nb::handle weight,
                           nb::handle bias, const nb::tuple& given, bool relu) {
  const Operand input = to_operand(feats, "feats");
  const Array taps = to_array(weight, "weight");
  const Array shift = to_optional_array(bias, "bias");
  const Norm norm = to_norm(given, to_array);
  return input.place.run([&](const Context& ctx) {
    return convolve(ctx, relation, input.array,
                    pack_weight(ctx, taps, shift, input.array.dtype(), norm), {.relu = relu});
  });
}

/// The first half of that, for weights that do not change.
PackedWeight pack_with_norm(nb::handle weight, nb::handle bias, const nb::tuple& given,
                            nb::handle dtype) {
  const Operand taps = to_operand(weight, "weight");
  const Array shift = to_optional_array(bias, "bias");
  const Norm norm = to_norm(given, to_array);
  const DType type = to_float_dtype(dtype, "dtype");
  return taps.place.run(
      [&](const Context& ctx) { return pack_weight(ctx, taps.array, shift, type, norm); });
}

/// The same as plain float64 arrays, for kernels that take no packed weight. All are on the CPU.
std::pair<nb::any, nb::any> fold(nb::handle weight, nb::handle bias, const nb::tuple& given) {
  const Operand taps = to_operand(weight, "weight");
  const Array shift = to_optional_array(bias, "bias");
  const Norm norm = to_norm(given, to_array);
  const auto [scaled, shifted] = fold_norm(taps.array, shift, norm);
  return {taps.place.to_python(scaled), taps.place.to_python(shifted)};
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
  module.def("convolve_with_norm", convolve_with_norm, "relation"_a, "feats"_a, "weight"_a.none(),
             "bias"_a.none(), "norm"_a, "relu"_a);
  module.def("pack_with_norm", pack_with_norm, "weight"_a, "bias"_a.none(), "norm"_a, "dtype"_a);
  module.def("fold_norm", fold, "weight"_a, "bias"_a.none(), "norm"_a);
  module.def("activate", activate);
  module.def("normalize", normalize, "set"_a.none(), "feats"_a, "norm"_a);
  module.def("group_norm", normalize_groups, "set"_a, "feats"_a, "groups"_a, "batch_size"_a,
             "norm"_a);
}

const Subject subject(bind);

}  // namespace
}  // namespace voxlace::python
