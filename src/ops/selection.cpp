#include "voxlace/selection.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include "backends/cpu/subsets.h"
#include "backends/selection_kernels.h"
#include "coords/faults.h"
#include "coords/lineage.h"

namespace voxlace {
namespace {

Lineage lineage_of(const Context& ctx, const Checks& check, const CoordinateSet& set,
                   Capacity capacity) {
  return {ctx, check, std::array{CellList(set)}, capacity};
}

/// The present `cells`, which are those of `source` in place, or at int32 `rows` if they are
/// defined.
Selection selected(const Context& ctx, const Lineage& lineage, const CoordinateSet& source,
                   const Array& cells, const Array& rows = {}) {
  const Backend& backend = backend_of(ctx);
  RowMap map{rows, source.rows()};
  // Listed rows leave a gap only by a fault, which a call that waits will throw.
  const bool is_whole = rows.defined() && !lineage.log().capacity();
  CoordinateSet::Data set =
      is_whole ? CoordinateSet::Data{.coords = cells}
               : backend.selection.compact(ctx, cells, rows, lineage.log(), map.index);
  if (ctx.device().is_cuda() || ctx.is_reference() ||
      !cpu::index_subset(ctx, source.data(), map.index, set)) {
    backend.sets.index(ctx, set, lineage.log().faults());
  }
  if (is_whole) lineage.log().check(ctx);
  const CoordinateSet kept = lineage.finish(ctx, std::move(set), source.stride());
  map.faults = shared(kept.data().logs);
  return {kept, map};
}

SparseTensor gathered(const Context& ctx, const SparseTensor& x, const Selection& kept) {
  return {kept.set, gather_rows(ctx, kept.map, x.feats()), x.coord_manager()};
}

}  // namespace

Selection select_rows(const Context& ctx, const CoordinateSet& set, const Array& rows,
                      Capacity capacity) {
  const Checks check(ctx, "prune");
  const Lineage lineage = lineage_of(ctx, check, set, capacity);
  check.integers("rows", rows);
  check.that(rows.rank() == 1, "rows must have one axis, but has shape ", rows.shape());
  check.row_count("the size of rows", rows.rows());
  const Array cells = ctx.empty({rows.rows(), 1 + set.dims()}, DType::int32);
  const Array origins = ctx.empty({rows.rows()}, DType::int32);
  backend_of(ctx).selection.taken(ctx, set.coords(), rows, lineage.log().faults(), cells, origins);
  return selected(ctx, lineage, set, cells, origins);
}

Selection select_mask(const Context& ctx, const CoordinateSet& set, const Array& mask,
                      Capacity capacity) {
  const Checks check(ctx, "prune");
  const Lineage lineage = lineage_of(ctx, check, set, capacity);
  check.integers("mask", mask);
  check.shape("mask", mask, {set.rows()});
  const Array cells = ctx.empty(set.coords().shape(), DType::int32);
  backend_of(ctx).selection.marked(ctx, set.coords(), mask, 0, cells);
  return selected(ctx, lineage, set, cells);
}

Selection select_box(const Context& ctx, const CoordinateSet& set, const Axes& min_coord,
                     const Axes& max_coord, Capacity capacity) {
  const Checks check(ctx, "crop");
  const Lineage lineage = lineage_of(ctx, check, set, capacity);
  const Axes lowest = min_coord.spelled_out(set.dims(), check.where(), "min_coord");
  const Axes highest = max_coord.spelled_out(set.dims(), check.where(), "max_coord");
  check.that(std::ranges::equal(lowest, highest, std::less_equal()), "min_coord ", lowest,
             " must not be above max_coord ", highest, " on any axis");
  const Array cells = ctx.empty(set.coords().shape(), DType::int32);
  backend_of(ctx).selection.within(ctx, set.coords(), lowest, highest, cells);
  return selected(ctx, lineage, set, cells);
}

SparseTensor prune(const Context& ctx, const SparseTensor& x, const Array& rows,
                   Capacity capacity) {
  return gathered(ctx, x, select_rows(ctx, x.set(), rows, capacity));
}

SparseTensor prune_mask(const Context& ctx, const SparseTensor& x, const Array& mask,
                        Capacity capacity) {
  return gathered(ctx, x, select_mask(ctx, x.set(), mask, capacity));
}

SparseTensor crop(const Context& ctx, const SparseTensor& x, const Axes& min_coord,
                  const Axes& max_coord, Capacity capacity) {
  return gathered(ctx, x, select_box(ctx, x.set(), min_coord, max_coord, capacity));
}

Array topk_rows(const Context& ctx, const SparseTensor& x, std::span<const std::int64_t> counts,
                double rho) {
  const Checks check(ctx, "topk_rows");
  check.device("the tensor", x.set().device());
  check.that(x.channels() > 0, "the tensor needs a channel to rank its rows by");
  check.that(rho > 0 && std::isfinite(rho), "rho must be positive and finite, but is ", rho);
  for (const std::int64_t count : counts)
    check.that(count >= 0, "counts must not be negative, but one is ", count);
  const std::int64_t items = std::ssize(counts);
  check.row_count("the size of counts", items);

  const Array scores = packed(ctx, x.feats().slice(1, 0, 1), accumulator_of(x.feats().dtype()));
  Array item_starts;
  const Array order =
      backend_of(ctx).selection.score_order(ctx, x.coords(), scores, items, item_starts);
  const auto starts = to_vector<std::int32_t>(ctx, item_starts);
  check.that(starts[counts.size()] == x.set().count(ctx),
             "counts needs an entry for every batch index in the tensor, but has only ", items);

  std::vector<Array> best;
  std::int64_t total = 0;
  for (std::size_t item = 0; item < counts.size(); ++item) {
    const double present = starts[item + 1] - starts[item];
    const auto k =
        static_cast<std::int64_t>(std::min(static_cast<double>(counts[item]) * rho, present));
    best.push_back(order.slice(0, starts[item + 1] - k, starts[item + 1]));
    total += k;
  }
  Array rows = ctx.empty({total}, DType::int32);
  std::int64_t first = 0;
  for (const Array& part : best) {
    copy_into(ctx, part, rows.slice(0, first, first + part.rows()));
    first += part.rows();
  }
  return rows;
}

}  // namespace voxlace
