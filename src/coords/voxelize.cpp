#include "voxlace/voxelize.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "backends/backend.h"
#include "coords/derived_sets.h"
#include "coords/faults.h"

namespace voxlace {
namespace {

/// Checks the points, and returns the grid spelled out for their dimension.
VoxelGrid checked_grid(const Checks& check, const Points& points, const VoxelGrid& grid) {
  Points outline = points;
  Array& positions = outline.positions;
  if (is_half(positions.dtype()))
    positions = Array(nullptr, DType::float32, positions.shape(), positions.device());
  check_points(check, "points", outline);
  const bool is_single = positions.dtype() == DType::float32;
  const auto dims = static_cast<int>(positions.cols());
  const VoxelGrid full{grid.voxel_size.spelled_out(dims, check.where(), "voxel_size"),
                       grid.origin.spelled_out(dims, check.where(), "origin")};
  const auto as_computed = [&](double value) {
    return is_single ? static_cast<float>(value) : value;
  };
  const auto is_finite = [&](double value) { return std::isfinite(as_computed(value)); };
  const auto is_size = [&](double value) { return is_finite(value) && as_computed(value) > 0; };
  check.that(std::ranges::all_of(full.voxel_size, is_size),
             "voxel_size must be positive and finite, but is ", full.voxel_size);
  check.that(std::ranges::all_of(full.origin, is_finite), "origin must be finite, but is ",
             full.origin);
  return full;
}

/// Points of a half type, as mixed precision makes them, are placed in float32.
Points widened(const Context& ctx, Points points) {
  if (is_half(points.positions.dtype()))
    points.positions = packed(ctx, points.positions, DType::float32);
  return points;
}

/// How many of a grid's voxels, which are cells at `stride`, a cell of `set` spans on each axis.
PerAxis<double> span_of(const Checks& check, const CoordinateSet& set,
                        const std::optional<Axes>& stride) {
  check.that(stride || set.stride().all_equal(1), "the voxels have stride ", set.stride(),
             ", so say which cells have the voxel_size: stride=1 for the finest, as from "
             "voxelize, or stride=",
             set.stride(), " for these");
  const Axes unit = check.positive_axes("stride", stride.value_or(1), set.dims());
  PerAxis<double> span;
  for (int axis = 0; axis < set.dims(); ++axis)
    span.push_back(static_cast<double>(set.stride()[axis]) / unit[axis]);
  return span;
}

}  // namespace

void check_points(const Checks& check, std::string_view name, const Points& points) {
  const Array& positions = points.positions;
  check.array(name, positions);
  if (positions.dtype() != DType::float32 && positions.dtype() != DType::float64) {
    fail<TypeError>(check.where(), name, " must be float32 or float64, not ", positions.dtype());
  }
  check.that(positions.rank() == 2 && positions.cols() >= kMinDims && positions.cols() <= kMaxDims,
             name, " must have shape (N, D) with D from ", kMinDims, " to ", kMaxDims, ", not ",
             positions.shape());
  check.row_count("the number of points", positions.rows());
  if (points.batch_indices.defined()) {
    check.integers("batch_indices", points.batch_indices);
    check.shape("batch_indices", points.batch_indices, {positions.rows()});
  }
  check.active_rows(points.active_rows);
}

MergedCells quantize_points(const Context& ctx, const Points& points, const VoxelGrid& grid,
                            const VoxelizeOptions& options) {
  const Checks check(ctx, "voxelize");
  const VoxelGrid full = checked_grid(check, points, grid);
  const int dims = full.voxel_size.size();
  const Axes stride = check.positive_axes("stride", options.stride, dims);
  if (options.capacity) check.row_count("capacity", *options.capacity);

  const FaultLog log(ctx, check.where(), "point", options.capacity);
  const Array cells = ctx.empty({points.positions.rows(), 1 + dims}, DType::int32);
  backend_of(ctx).cells.around_points(ctx, widened(ctx, points), full, {},
                                      Interpolation::containing, log.faults(), cells, {});
  const Array inverse = ctx.empty({cells.rows()}, DType::int32);
  return {distinct_cells(ctx, cells, stride, log, inverse), inverse};
}

Array voxel_fractions(const Context& ctx, const Points& points, const VoxelGrid& grid) {
  const VoxelGrid full = checked_grid(Checks(ctx, "voxel_fractions"), points, grid);
  Array fractions = ctx.result(points.positions.shape(), DType::float32);
  backend_of(ctx).cells.fractions(ctx, widened(ctx, points), full, fractions);
  return fractions;
}

RowMap point_voxel_map(const Context& ctx, const Points& points, const CoordinateSet& set,
                       const VoxelGrid& grid, Interpolation interpolation,
                       const std::optional<Axes>& stride) {
  const Checks check(ctx, "devoxelize");
  const VoxelGrid full = checked_grid(check, points, grid);
  check.device("the voxel set", set.device());
  check.that(points.positions.cols() == set.dims(), "points have shape ", points.positions.shape(),
             ", but the voxels have ", set.dims(), " spatial axes");
  const PerAxis<double> span = span_of(check, set, stride);
  const bool blends = interpolation == Interpolation::linear;
  const Shape shape{points.positions.rows(), blends ? 1 << set.dims() : 1};
  check.row_count("points times corners", shape[0] * shape[1]);

  FaultLogs logs = require_active_rows(ctx, points.active_rows, shape[0], check.where(), "point");
  raise_at_next_wait(ctx, set, logs);
  inherit(ctx, set.data().logs, logs);
  const Points wide = widened(ctx, points);
  RowMap map{ctx.empty(shape, DType::int32), set.rows(),
             blends ? ctx.empty(shape, wide.positions.dtype()) : Array(), shared(std::move(logs))};
  const Array cells = ctx.empty({map.index.size(), 1 + set.dims()}, DType::int32);
  backend_of(ctx).cells.around_points(ctx, wide, full, span, interpolation, {}, cells, map.weights);
  backend_of(ctx).sets.lookup(ctx, set.data(), cells, map.index);
  return map;
}

}  // namespace voxlace
