#include "voxlace/dense.h"

#include <algorithm>
#include <sstream>
#include <utility>

#include "backends/array_math.h"
#include "backends/fault_kernels.h"
#include "coords/derived_sets.h"
#include "coords/faults.h"
#include "voxlace/size_limits.h"

namespace voxlace {
namespace {

struct SizedGrid : DenseGrid {
  std::int64_t cells;
};

SizedGrid checked_grid(const Checks& check, const DenseGrid& grid, int dims) {
  check.row_count("batch_size", grid.batch_size);
  const Axes origin = grid.origin.empty() ? Axes(0) : grid.origin;
  SizedGrid full{{grid.batch_size, origin.spelled_out(dims, check.where(), "origin"),
                  grid.shape.spelled_out(dims, check.where(), "shape")},
                 grid.batch_size};
  for (int axis = 0; axis < dims; ++axis) {
    check.that(full.shape[axis] >= 0 &&
                   fits_int32(std::int64_t{full.origin[axis]} + std::max(full.shape[axis] - 1, 0)),
               "shape ", full.shape, " from origin ", full.origin, " is no box of int32 cells");
    full.cells *= full.shape[axis];
    check.that(full.cells <= kMaxRows, grid.batch_size, " grids of shape ", full.shape,
               " are above the limit of ", kMaxRows, " cells (kMaxRows)");
  }
  return full;
}

/// The grid of a dense (B, *shape, C) array.
SizedGrid grid_of(const Checks& check, const Array& dense, const Axes& origin) {
  check.floats("dense", dense);
  const int dims = dense.rank() - 2;
  check.that(dims >= kMinDims && dims <= kMaxDims,
             "dense must have shape (batch, *cells, channels) with ", kMinDims, " to ", kMaxDims,
             " spatial axes, not ", dense.shape());
  for (const std::int64_t extent : dense.shape()) check.row_count("an extent of dense", extent);
  return checked_grid(
      check, {dense.rows(), origin, Axes(dense.shape().begin() + 1, dense.shape().end() - 1)},
      dims);
}

/// Finds the cells of `set` that a grid of `shape`, from 0, has no place for.
FaultLog cells_outside(const Context& ctx, const CoordinateSet& set, const Axes& shape) {
  std::ostringstream message;
  message << "is outside a grid of shape " << shape
          << " that starts at 0; leave out the shape to hold every cell, or name an origin to crop";
  FaultLog log = FaultLog::stating(ctx, "dense", message.str(), set.coords());
  Cell highest = Cell::from_axes({}, INT32_MAX);
  for (int axis = 0; axis < shape.size(); ++axis) highest.at[1 + axis] = shape[axis] - 1;
  backend_of(ctx).faults.report_outside(ctx, set.coords(), {}, highest, log.faults());
  return log;
}

}  // namespace

DenseGrid enclosing_grid(const Context& ctx, const CoordinateSet& set) {
  const std::int64_t count = set.count(ctx);
  Cell lowest{};
  Cell highest{{-1, -1, -1, -1, -1}};
  if (count > 0) {
    const Array cells = set.coords().slice(0, 0, count).reshaped({1, count, 1 + set.dims()});
    const Array least = array_math_of(ctx).reduce(ctx, Combiner::min, cells, false).values;
    const Array greatest = array_math_of(ctx).reduce(ctx, Combiner::max, cells, false).values;
    std::ranges::transform(to_vector<std::int32_t>(ctx, least), lowest.at,
                           [](std::int32_t value) { return std::min(value, 0); });
    std::ranges::copy(to_vector<std::int32_t>(ctx, greatest), highest.at);
  }
  DenseGrid grid{std::int64_t{highest.at[0]} + 1, {}, {}};
  remember_items(set, grid.batch_size);
  for (int i = 1; i <= set.dims(); ++i) {
    const std::int64_t extent = std::int64_t{highest.at[i]} - lowest.at[i] + 1;
    Checks(ctx, "dense").row_count("the extent of an axis", extent);
    grid.origin.push_back(lowest.at[i]);
    grid.shape.push_back(static_cast<std::int32_t>(extent));
  }
  return grid;
}

DenseGrid choose_grid(const Context& ctx, const CoordinateSet& set, const GridChoice& choice) {
  const Checks check(ctx, "dense");
  const DenseGrid enclosing =
      choice.shape && choice.batch_size ? DenseGrid() : enclosing_grid(ctx, set);
  Axes origin = choice.shape ? Axes() : enclosing.origin;
  if (choice.origin) origin = choice.origin->spelled_out(set.dims(), check.where(), "origin");
  DenseGrid grid{choice.batch_size.value_or(enclosing.batch_size), origin,
                 choice.shape.value_or(0).spelled_out(set.dims(), check.where(), "shape")};
  for (int axis = 0; !choice.shape && axis < set.dims(); ++axis) {
    const std::int64_t end = std::int64_t{enclosing.origin[axis]} + enclosing.shape[axis];
    const std::int64_t size = std::max<std::int64_t>(end - grid.origin[axis], 0);
    check.that(fits_int32(size), "origin ", grid.origin, " is too far from the cells");
    grid.shape[axis] = static_cast<std::int32_t>(size);
  }
  // Having waited for the enclosing grid, this need not leave the fault to a later wait.
  for (int axis = 0; grid.origin.empty() && axis < enclosing.shape.size(); ++axis) {
    if (grid.shape[axis] >= 0 &&
        (enclosing.origin[axis] < 0 || enclosing.shape[axis] > grid.shape[axis]))
      cells_outside(ctx, set, grid.shape).check(ctx);
  }
  return grid;
}

DenseGrid grid_of(const Array& dense, const Axes& origin) {
  const SizedGrid grid = grid_of(Checks(dense.device(), "from_dense"), dense, origin);
  return {grid.batch_size, grid.origin, grid.shape};
}

RowMap dense_map(const Context& ctx, const CoordinateSet& set, const DenseGrid& grid) {
  const Checks check(ctx, "dense");
  check.device("the set", set.device());
  const SizedGrid full = checked_grid(check, grid, set.dims());
  RowMap map{ctx.empty({set.rows()}, DType::int32), full.cells};
  backend_of(ctx).cells.grid_rows(ctx, set.coords(), full, map.index);
  FaultLogs logs = require_items(ctx, set, full.batch_size, check.where(), "batch_size");
  if (grid.origin.empty() && ctx.on_fault() != OnFault::log)
    report_on(ctx, set, cells_outside(ctx, set, full.shape), logs);
  map.faults = shared(std::move(logs));
  return map;
}

CoordinateSet occupied_cells(const Context& ctx, const Array& dense, const Axes& origin,
                             const Axes& stride) {
  const Checks check(ctx, "from_dense");
  const SizedGrid grid = grid_of(check, dense, origin);
  const int dims = grid.shape.size();
  const Array cells = ctx.empty({grid.cells, 1 + dims}, DType::int32);
  backend_of(ctx).cells.occupied(
      ctx, packed(ctx, dense).reshaped({grid.cells, dense.shape().back()}), grid, cells);
  return distinct_cells(ctx, cells, check.positive_axes("stride", stride, dims),
                        FaultLog(ctx, check.where(), "cell"));
}

Array to_dense(const Context& ctx, const SparseTensor& x, const DenseGrid& grid) {
  const Array rows = reduce_rows(ctx, dense_map(ctx, x.set(), grid), x.feats()).values;
  Shape shape{grid.batch_size};
  for (const std::int32_t extent : grid.shape.spelled_out(x.set().dims(), "dense", "shape"))
    shape.push_back(extent);
  shape.push_back(x.channels());
  return rows.reshaped(shape);
}

SparseTensor from_dense(const Context& ctx, const Array& dense, const Axes& origin,
                        const Axes& stride) {
  const SizedGrid grid = grid_of(Checks(ctx, "from_dense"), dense, origin);
  const Array values = packed(ctx, dense);
  const CoordinateSet set = occupied_cells(ctx, values, origin, stride);
  return {set, gather_rows(ctx, dense_map(ctx, set, grid),
                           values.reshaped({grid.cells, dense.shape().back()}))};
}

}  // namespace voxlace
