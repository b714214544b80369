#include "coords/lineage.h"

#include <utility>

#include "backends/backend.h"
#include "coords/derived_sets.h"
#include "coords/faults.h"

namespace voxlace {

Axes check_alike(const Checks& check, std::span<const CellList> sources) {
  Axes first;
  for (const CellList& source : sources) {
    check_coords(check, "coords", source.coords());
    check.active_rows(source.active_rows());
    const int dims = static_cast<int>(source.coords().cols()) - 1;
    const Axes stride =
        source.set() ? source.set()->stride() : check.positive_axes("stride", 1, dims);
    if (first.empty()) first = stride;
    check.that(dims == first.size(), "the operands need one number of spatial axes, but have ",
               first.size(), " and ", dims);
    check.that(stride == first, "the operands need one stride, but have ", first, " and ", stride);
  }
  return first;
}

Lineage::Lineage(const Context& ctx, const Checks& check, std::span<const CellList> sources,
                 Capacity capacity)
    : log_(ctx, check.where(), "row", capacity), stride_(check_alike(check, sources)) {
  if (capacity) check.row_count("capacity", *capacity);
  for (const CellList& source : sources) {
    if (source.set()) sets_.push_back(*source.set());
  }
}

Array Lineage::cells(const Context& ctx, const CellList& source) const {
  if (source.set()) return source.coords();
  Array cells = ctx.empty(source.coords().shape(), DType::int32);
  backend_of(ctx).cells.load(ctx, source.coords(), source.active_rows(), log_.faults(), cells, {});
  return cells;
}

CoordinateSet Lineage::finish(const Context& ctx, CoordinateSet::Data set,
                              const Axes& stride) const {
  set.stride = stride;
  return finish_set(ctx, std::move(set), log_, sets_);
}

CoordinateSet Lineage::distinct(const Context& ctx, const Array& cells, const Axes& stride,
                                const Array& inverse) const {
  return finish(ctx, backend_of(ctx).sets.distinct(ctx, cells, log_, inverse), stride);
}

}  // namespace voxlace
