#pragma once

#include "backends/backend.h"
#include "backends/portable/lattice.h"
#include "backends/portable/points.h"
#include "backends/portable/rows.h"

namespace voxlace::portable {

/// See arrays.h for what an executor provides.
template <class Executor>
struct Cells final : CellKernels {
  void load(const Context& ctx, const Array& coords, const Array& active_rows, Faults faults,
            const Array& cells, const Array& count) const override {
    Executor::for_each(ctx, coords.rows() + 1,
                       LoadCells{IntegerView(coords),
                                 {active_rows.data<std::int32_t>(), coords.rows()},
                                 faults,
                                 CellRows(cells),
                                 count.data<std::int32_t>()});
  }

  void first_appearances(const Context& ctx, const Array& cells, const Array& groups,
                         const Array& firsts) const override {
    const Groups members = Executor::group_entries(ctx, groups, firsts.rows());
    const Array ranks = ctx.zeros({cells.rows()}, DType::int64);
    const FirstMembers first{members.starts.data<std::int32_t>(),
                             members.entries.data<std::int32_t>(), ranks.data<std::int64_t>()};
    Executor::for_each(ctx, firsts.rows(), MarkFirstMembers{first});
    Executor::exclusive_sum(ctx, ranks);
    Executor::for_each(ctx, firsts.rows(),
                       CopyFirstMembers{first, CellRows(cells), CellRows(firsts)});
  }

  void parents(const Context& ctx, const Array& fine, const Axes& stride,
               const Array& cells) const override {
    Executor::for_each(ctx, fine.rows(),
                       ParentCells{CellRows(fine), Cell::from_axes(stride, 1), CellRows(cells)});
  }

  void reached(const Context& ctx, const Array& source, const TapGroup& taps,
               const std::optional<Bounds>& bounds, Faults faults,
               const Array& cells) const override {
    const Bounds box = bounds.value_or(Bounds{});
    Executor::for_each(ctx, source.rows(),
                       ReachedCells{CellRows(source), source.rows(), taps, bounds.has_value(),
                                    Cell::from_axes(box.lower, 0), Cell::from_axes(box.upper, 1),
                                    faults, CellRows(cells)});
  }

  void around_points(const Context& ctx, const Points& points, const VoxelGrid& grid,
                     const PerAxis<double>& span, Interpolation interpolation, Faults faults,
                     const Array& cells, const Array& weights) const override {
    visit_among<float, double>(points.positions.dtype(), [&]<class Real>() {
      Executor::for_each(ctx, points.positions.rows(),
                         CellsAroundPoints<Real>{{points, grid, span},
                                                 IntegerView(points.batch_indices),
                                                 interpolation,
                                                 faults,
                                                 CellRows(cells),
                                                 weights.data<Real>()});
    });
  }

  void fractions(const Context& ctx, const Points& points, const VoxelGrid& grid,
                 const Array& out) const override {
    visit_among<float, double>(points.positions.dtype(), [&]<class Real>() {
      Executor::for_each(ctx, out.rows(), VoxelFractions<Real>{{points, grid}, out.data<float>()});
    });
  }

  void occupied(const Context& ctx, const Array& values, const DenseGrid& grid,
                const Array& cells) const override {
    visit_float(values.dtype(), [&]<class T>() {
      Executor::for_each(
          ctx, values.rows(),
          OccupiedCells<T>{values.data<T>(), values.cols(), GridBox(grid), CellRows(cells)});
    });
  }

  void grid_rows(const Context& ctx, const Array& cells, const DenseGrid& grid,
                 const Array& rows) const override {
    Executor::for_each(ctx, cells.rows(),
                       GridRows{CellRows(cells), GridBox(grid), rows.data<std::int32_t>()});
  }
};

}  // namespace voxlace::portable
