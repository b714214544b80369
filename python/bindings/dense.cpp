#include "voxlace/dense.h"

#include <nanobind/stl/pair.h>

#include "geometry.h"

namespace voxlace::python {
namespace {

/// The map that reads the set from a grid, and the grid's (batch_size, *shape).
std::pair<RowMap, IntTuple> map_to_dense(const CoordinateSet& set, const Place& place,
                                         nb::handle shape, nb::handle origin,
                                         nb::handle batch_size) {
  const GridChoice choice{.batch_size = to_optional_int64(batch_size, "batch_size"),
                          .origin = to_optional_axes(origin, "origin"),
                          .shape = to_optional_axes(shape, "shape")};
  const DenseGrid grid =
      place.run([&](const Context& ctx) { return choose_grid(ctx, set, choice); });
  Shape sizes{grid.batch_size};
  for (const std::int32_t size : grid.shape) sizes.push_back(size);
  return {place.run([&](const Context& ctx) { return dense_map(ctx, set, grid); }),
          to_tuple(sizes)};
}

std::pair<CoordinateSet, RowMap> map_from_dense(nb::handle dense, nb::handle origin,
                                                nb::handle stride) {
  const Operand values = to_operand(dense, "dense");
  const Axes first = to_axes(origin, "origin");
  const Axes step = to_axes(stride, "stride");
  return values.place.run([&](const Context& ctx) {
    const CoordinateSet set = occupied_cells(ctx, values.array, first, step);
    return std::pair(set, dense_map(ctx, set, grid_of(values.array, first)));
  });
}

void bind(nb::module_& module) {
  module.def("map_to_dense", map_to_dense, "set"_a, "place"_a, "shape"_a.none(), "origin"_a.none(),
             "batch_size"_a.none());
  module.def("map_from_dense", map_from_dense, "dense"_a.none(), "origin"_a.none(),
             "stride"_a.none());
}

const Subject subject(bind);

}  // namespace
}  // namespace voxlace::python
