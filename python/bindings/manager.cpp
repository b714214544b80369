#include "voxlace/manager.h"

#include <nanobind/stl/tuple.h>

#include "geometry.h"

// Python names sets by the sets themselves, so that keys need not cross the boundary.

namespace voxlace::python {
namespace {

using Manager = CoordinateManager;

std::tuple<CoordinateSet, Place> insert_coords(const Manager& manager, nb::handle coords,
                                               nb::handle stride, nb::handle active_rows) {
  const Operand rows = to_operand(coords, "coords");
  const SetOptions options = to_set_options(stride, active_rows, true);
  return {rows.place.run([&](const Context& ctx) {
            return manager.set(manager.insert_coords(ctx, rows.array, options));
          }),
          rows.place};
}

KernelRelation relation(const Manager& manager, const Place& place, const CoordinateSet& input,
                        const nb::tuple& given, const CoordinateSet& target) {
  const RelationRequest request = to_request(given, input.dims());
  return place.run([&](const Context& ctx) {
    const CoordinateMapKey key = manager.insert(input);
    switch (request.kind) {
      case RelationKind::submanifold:
        return manager.submanifold_kernel_relation(ctx, key, request.spec);
      case RelationKind::target:
        return manager.target_kernel_relation(ctx, key, manager.insert(target), request.spec);
      case RelationKind::transposed:
        return manager.transposed_kernel_relation(ctx, key, request.spec, request.options);
      case RelationKind::generative:
        return manager.generative_relation(ctx, key, request.spec, request.options);
      default:
        return manager.kernel_relation(ctx, key, request.spec, request.options);
    }
  });
}

nb::any inverse_map(const Manager& manager, const Place& place, const CoordinateSet& source,
                    const CoordinateSet& target) {
  return place.run([&](const Context& ctx) {
    return manager.inverse_map(ctx, manager.insert(source), manager.insert(target));
  });
}

auto cache_info(const Manager& manager) {
  const CacheInfo info = manager.cache_info();
  return std::tuple(info.hits, info.misses, info.bytes);
}

void bind(nb::module_& module) {
  nb::class_<Manager>(module, "CoordinateManager")
      .def(nb::init<>())
      .def_prop_ro("id", &Manager::id)
      .def("insert_coords", insert_coords, "coords"_a.none(), "stride"_a.none(),
           "active_rows"_a.none())
      .def(
          "insert",
          [](const Manager& self, const CoordinateSet& set) { return self.insert(set).id; },
          WithoutGil())
      .def("relation", relation)
      .def("inverse_map", inverse_map)
      .def("cache_info", cache_info, WithoutGil())
      .def("clear", &Manager::clear, WithoutGil());
}

const Subject subject(bind);

}  // namespace
}  // namespace voxlace::python
