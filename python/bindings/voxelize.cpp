#include "voxlace/voxelize.h"

#include <nanobind/stl/pair.h>

#include "geometry.h"

namespace voxlace::python {
namespace {

/// Points on a voxel grid.
struct PlacedPoints {
  Place place;
  Points points;
  VoxelGrid grid;
};

PlacedPoints place_points(nb::handle positions, nb::handle batch_indices, nb::handle active_rows,
                          nb::handle voxel_size, nb::handle origin) {
  const Operand given = to_operand(positions, "points");
  return {.place = given.place,
          .points = {.positions = given.array,
                     .batch_indices = to_optional_array(batch_indices, "batch_indices"),
                     .active_rows = to_optional_array(active_rows, "active_rows")},
          .grid = {.voxel_size = to_real_axes(voxel_size, "voxel_size"),
                   .origin = to_real_axes(origin, "origin")}};
}

std::pair<CoordinateSet, RowMap> quantize(const PlacedPoints& self, nb::handle stride,
                                          nb::handle capacity) {
  const VoxelizeOptions options{.stride = to_axes(stride, "stride"),
                                .capacity = to_optional_int64(capacity, "capacity")};
  return self.place.run([&](const Context& ctx) {
    return with_row_map(quantize_points(ctx, self.points, self.grid, options));
  });
}

RowMap voxel_map(const PlacedPoints& self, const CoordinateSet& set, nb::handle interpolation,
                 nb::handle stride) {
  const auto how =
      static_cast<Interpolation>(to_choice(interpolation, "interpolation", kInterpolations));
  const std::optional<Axes> unit = to_optional_axes(stride, "stride");
  return self.place.run([&](const Context& ctx) {
    return point_voxel_map(ctx, self.points, set, self.grid, how, unit);
  });
}

nb::any fractions(const PlacedPoints& self) {
  return self.place.run(
      [&](const Context& ctx) { return voxel_fractions(ctx, self.points, self.grid); });
}

void bind(nb::module_& module) {
  nb::class_<PlacedPoints>(module, "PlacedPoints")
      .def_static("make", place_points, "points"_a.none(), "batch_indices"_a.none(),
                  "active_rows"_a.none(), "voxel_size"_a.none(), "origin"_a.none())
      .def_ro("place", &PlacedPoints::place, nb::rv_policy::copy)
      .def("quantize", quantize, "stride"_a.none(), "capacity"_a.none())
      .def("voxel_map", voxel_map, "set"_a, "interpolation"_a.none(), "stride"_a.none())
      .def("fractions", fractions);
}

const Subject subject(bind);

}  // namespace
}  // namespace voxlace::python
