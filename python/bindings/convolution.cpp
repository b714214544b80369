#include "voxlace/convolution.h"

#include <nanobind/stl/pair.h>

#include "arguments.h"
#include "arrays.h"
#include "voxlace/normalized_convolution.h"

namespace voxlace::python {
namespace {

std::optional<DType> to_optional_dtype(nb::handle dtype) {
  if (dtype.is_none()) return std::nullopt;
  return to_float_dtype(dtype, "dtype");
}

nb::any convolve_plain(const KernelRelation& relation, nb::handle feats, nb::handle weight,
                       nb::handle bias, nb::handle groups) {
  const Operand input = to_operand(feats, "feats");
  const Array taps = to_array(weight, "weight");
  const Array shift = to_optional_array(bias, "bias");
  const std::int64_t count = to_int64(groups, "groups");
  return input.place.run(
      [&](const Context& ctx) { return convolve(ctx, relation, input.array, taps, shift, count); });
}

nb::any convolve_normalized(const KernelRelation& relation, nb::handle feats, nb::handle weight,
                            nb::handle bias, nb::handle eps) {
  const Operand input = to_operand(feats, "feats");
  const Array taps = to_array(weight, "weight");
  const Array shift = to_optional_array(bias, "bias");
  double least = 0;
  if (!nb::try_cast(eps, least)) fail<TypeError>("eps", "needs a number, but got ", shown(eps));
  return input.place.run([&](const Context& ctx) {
    return normalized_convolve(ctx, relation, input.array, taps, shift, least);
  });
}

nb::any convolve_packed(const KernelRelation& relation, nb::handle feats,
                        const PackedWeight& weight, bool relu) {
  const Operand input = to_operand(feats, "feats");
  return input.place.run([&](const Context& ctx) {
    return convolve(ctx, relation, input.array, weight, {.relu = relu});
  });
}

nb::any weight_grad(const KernelRelation& relation, nb::handle feats, nb::handle grad,
                    nb::handle dtype, nb::handle groups) {
  const Operand input = to_operand(feats, "feats");
  const Array output_grad = to_array(grad, "grad");
  const std::optional<DType> type = to_optional_dtype(dtype);
  const std::int64_t count = to_int64(groups, "groups");
  return input.place.run([&](const Context& ctx) {
    return convolve_weight_grad(ctx, relation, input.array, output_grad, type, count);
  });
}

/// The gradients for the features and for a (K, C_in, C_out) weight of one group.
std::pair<nb::any, nb::any> both_grads(const KernelRelation& relation, nb::handle feats,
                                       nb::handle weight, nb::handle grad) {
  const Operand output = to_operand(grad, "grad");
  const Array input = to_array(feats, "feats");
  const Array taps = to_array(weight, "weight");
  if (taps.rank() != 3) fail<ValueError>("weight", "must have shape (K, C_in, C_out)");
  const auto [of_feats, of_weight] = output.place.run([&](const Context& ctx) {
    const Array rows = packed(ctx, output.array);
    return std::pair{convolve(ctx, relation.T(), rows, taps.swapaxes(1, 2)),
                     convolve_weight_grad(ctx, relation, input, rows, taps.dtype())};
  });
  return {output.place.to_python(of_feats), output.place.to_python(of_weight)};
}

PackedWeight pack(nb::handle weight, nb::handle bias, nb::handle dtype) {
  const Operand taps = to_operand(weight, "weight");
  const Array shift = to_optional_array(bias, "bias");
  const DType type = to_optional_dtype(dtype).value_or(taps.array.dtype());
  return taps.place.run(
      [&](const Context& ctx) { return pack_weight(ctx, taps.array, shift, type); });
}

void bind(nb::module_& module) {
  nb::class_<PackedWeight>(module, "PackedWeight", nb::dynamic_attr(),
                           "A weight and bias as `pack_weight` laid them out.")
      .def_ro("taps", &PackedWeight::taps)
      .def_ro("in_channels", &PackedWeight::in_channels)
      .def_ro("out_channels", &PackedWeight::out_channels)
      .def_prop_ro("dtype", [](const PackedWeight& self) { return name_of(self.dtype); });
  module.def("convolve", convolve_plain, "relation"_a, "feats"_a, "weight"_a.none(),
             "bias"_a.none(), "groups"_a.none() = 1);
  module.def("normalized_convolve", convolve_normalized, "relation"_a, "feats"_a, "weight"_a.none(),
             "bias"_a.none(), "eps"_a.none());
  module.def("convolve_packed", convolve_packed, "relation"_a, "feats"_a, "weight"_a,
             "relu"_a = false);
  module.def("convolve_grads", both_grads);
  module.def("convolve_weight_grad", weight_grad, "relation"_a, "feats"_a, "grad"_a.none(),
             "dtype"_a.none(), "groups"_a.none() = 1);
  module.def("pack_weight", pack, "weight"_a.none(), "bias"_a.none(), "dtype"_a.none());
}

const Subject subject(bind);

}  // namespace
}  // namespace voxlace::python
