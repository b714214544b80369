#include "voxlace/convolution.h"

#include <nanobind/stl/pair.h>

#include "arguments.h"
#include "arrays.h"

namespace voxlace::python {
namespace {

nb::any convolve_packed(const KernelRelation& relation, nb::handle feats,
                        const PackedWeight& weight) {
  const Operand input = to_operand(feats, "feats");
  return input.place.run(
      [&](const Context& ctx) { return convolve(ctx, relation, input.array, weight); });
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
  const DType type = dtype.is_none() ? taps.array.dtype() : to_float_dtype(dtype, "dtype");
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
  module.def("convolve_packed", convolve_packed, "relation"_a, "feats"_a, "weight"_a);
  module.def("convolve_grads", both_grads);
  module.def("pack_weight", pack, "weight"_a.none(), "bias"_a.none(), "dtype"_a.none());
}

const Subject subject(bind);

}  // namespace
}  // namespace voxlace::python
