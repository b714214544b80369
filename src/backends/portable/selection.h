#pragma once

#include <algorithm>

#include "backends/portable/chosen_cells.h"
#include "backends/portable/octree.h"
#include "backends/portable/orders.h"
#include "backends/selection_kernels.h"

namespace voxlace::portable {

/// See arrays.h for what an executor provides.
template <class Executor>
struct Selections final : SelectionKernels {
  void marked(const Context& ctx, const Array& source, const Array& marks, std::int64_t dropped,
              const Array& cells) const override {
    Executor::for_each(ctx, cells.rows(),
                       MarkedCells{CellRows(source), IntegerView(marks), dropped, CellRows(cells)});
  }

  void within(const Context& ctx, const Array& source, const Axes& lowest, const Axes& highest,
              const Array& cells) const override {
    Executor::for_each(ctx, cells.rows(),
                       CellsWithin{CellRows(source), Cell::from_axes(lowest, 0),
                                   Cell::from_axes(highest, 0), CellRows(cells)});
  }

  void taken(const Context& ctx, const Array& source, const Array& rows, Faults faults,
             const Array& cells, const Array& origins) const override {
    Executor::for_each(ctx, cells.rows(),
                       TakenCells{CellRows(source), source.rows(), IntegerView(rows), faults,
                                  CellRows(cells), origins.data<std::int32_t>()});
  }

  void children(const Context& ctx, const Array& parents, const Array& occupancy, Faults faults,
                const Array& cells) const override {
    Executor::for_each(
        ctx, cells.rows(),
        ChildCells{CellRows(parents), IntegerView(occupancy), faults, CellRows(cells)});
  }

  [[nodiscard]] CoordinateSet::Data compact(const Context& ctx, const Array& cells,
                                            const Array& rows, const FaultLog& log,
                                            Array& origins) const override {
    const std::int64_t count = cells.rows();
    const Array ranks = ctx.empty({count + 1}, DType::int64);
    Executor::for_each(ctx, count + 1,
                       CountPresent{CellRows(cells), count, ranks.data<std::int64_t>()});
    Executor::exclusive_sum(ctx, ranks);
    Executor::for_each(ctx, 1, LogTotal{ranks.data<std::int64_t>() + count, log.faults()});
    const std::int64_t kept = log.capacity() ? *log.capacity() : log.check(ctx);

    CoordinateSet::Data set{.coords = ctx.empty({kept, cells.cols()}, DType::int32)};
    if (log.capacity()) set.active_rows = ctx.empty({1}, DType::int32);
    origins = ctx.empty({kept}, DType::int32);
    Executor::for_each(
        ctx, std::max(count, kept) + 1,
        CloseGaps{CellRows(cells), count, ranks.data<std::int64_t>(), rows.data<std::int32_t>(),
                  CellRows(set.coords), kept, origins.data<std::int32_t>(),
                  set.active_rows.data<std::int32_t>()});
    return set;
  }

  void child_indices(const Context& ctx, const Array& cells, const Array& out) const override {
    Executor::for_each(ctx, cells.rows(), ChildIndices{CellRows(cells), out.data<std::int32_t>()});
  }

  void mark_children(const Context& ctx, const Array& cells, const Array& parent_rows,
                     const Array& occupancy) const override {
    Executor::for_each(ctx, cells.rows(),
                       MarkChildren{CellRows(cells), parent_rows.data<std::int32_t>(),
                                    occupancy.data<std::int32_t>()});
  }

  void found(const Context& ctx, const Array& rows, const Array& out) const override {
    Executor::for_each(ctx, rows.rows(),
                       FoundRows{rows.data<std::int32_t>(), out.data<std::uint8_t>()});
  }

  void lead_with_batch(const Context& ctx, const Array& coords, std::int64_t batch,
                       const Array& out) const override {
    Executor::for_each(ctx, out.rows(),
                       LeadWithBatch{IntegerView(coords), batch, out.data<std::int64_t>(),
                                     static_cast<int>(out.cols())});
  }

  [[nodiscard]] Array morton_order(const Context& ctx, const Array& cells) const override {
    const MortonKey key{CellRows(cells)};
    return by_batch(ctx, cells, sorted_by<Executor>(ctx, cells.rows(), {}, key, key.places));
  }

  [[nodiscard]] Array score_order(const Context& ctx, const Array& cells, const Array& scores,
                                  std::int64_t items, Array& starts) const override {
    const Array batches = ctx.empty({cells.rows()}, DType::int32);
    Executor::for_each(
        ctx, cells.rows(),
        ReadDigits<ItemKey>{{CellRows(cells)}, 0, nullptr, batches.data<std::int32_t>()});
    starts = Executor::group_entries(ctx, batches, items).starts;
    Array order;
    visit_among<float, double>(scores.dtype(), [&]<class Real>() {
      using Key = ScoreKey<Real>;
      order = sorted_by<Executor>(ctx, cells.rows(), {}, Key{scores.data<Real>()}, Key::kPlaces);
    });
    return by_batch(ctx, cells, order);
  }

 private:
  static Array by_batch(const Context& ctx, const Array& cells, const Array& order) {
    return sorted_by<Executor>(ctx, cells.rows(), order, BatchKey{CellRows(cells)},
                               BatchKey::kPlaces);
  }
};

}  // namespace voxlace::portable
