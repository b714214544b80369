#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "geometry.h"
#include "voxlace/pooling.h"

namespace voxlace::python {
namespace {

KernelRelation build(const Place& place, const CoordinateSet& input, const nb::tuple& given,
                     const CoordinateSet& target) {
  const RelationRequest request = to_request(given, input.dims());
  return place.run([&](const Context& ctx) {
    switch (request.kind) {
      case RelationKind::submanifold:
        return build_submanifold_kernel_relation(ctx, input, request.spec);
      case RelationKind::target:
        return build_target_kernel_relation(ctx, input, target, request.spec);
      case RelationKind::transposed:
        return build_transposed_kernel_relation(ctx, input, request.spec, request.options);
      case RelationKind::generative:
        return build_generative_relation(ctx, input, request.spec, request.options);
      default:
        return build_kernel_relation(ctx, input, request.spec, request.options);
    }
  });
}

auto edges(const KernelRelation& relation, const Place& place) {
  const KernelEdges listed = place.run([&](const Context& ctx) { return relation.edges(ctx); });
  return std::tuple(place.to_python(listed.in_rows), place.to_python(listed.out_rows),
                    place.to_python(listed.kernel_ids));
}

auto to_csr(const KernelRelation& relation, const Place& place) {
  const KernelCsr csr = place.run([&](const Context& ctx) { return relation.to_csr(ctx); });
  return std::tuple(place.to_python(csr.indptr), place.to_python(csr.indices),
                    place.to_python(csr.kernel_ids));
}

void bind(nb::module_& module) {
  using Relation = KernelRelation;
  nb::class_<Relation>(module, "KernelRelation")
      .def_static("build", build)
      .def_prop_ro("input", &Relation::input, nb::rv_policy::copy)
      .def_prop_ro("output", &Relation::output, nb::rv_policy::copy)
      .def_prop_ro("n_kernels", &Relation::n_kernels)
      .def_prop_ro("offsets", &Relation::offsets)
      .def_prop_ro(
          "kernel",
          [](const Relation& self) {
            const KernelSpec& spec = self.spec();
            return std::tuple(to_tuple(spec.size), to_tuple(spec.stride), to_tuple(spec.padding),
                              to_tuple(spec.dilation), spec.offsets);
          },
          "Size, stride, padding, dilation, and the offsets if they were given, flat.")
      .def_prop_ro("fine_to_coarse", &Relation::fine_to_coarse)
      .def_prop_ro(
          "identity",
          [](const Relation& self) { return reinterpret_cast<std::uintptr_t>(&self.data()); },
          "Equal for copies and transposes of one relation, while any is alive.")
      .def("transposed", &Relation::T)
      .def("edges", edges)
      .def("to_csr", to_csr)
      .def("check", [](const Relation& self, const Place& place) {
        place.run([&](const Context& ctx) { self.check(ctx); });
      });
  module.def(
      "tent_size",
      [](nb::handle stride) { return to_tuple(tent_kernel(to_axes(stride, "stride")).size); },
      "stride"_a.none());
}

const Subject subject(bind);

}  // namespace
}  // namespace voxlace::python
