#pragma once

#include <span>

#include "backends/topology.h"

// Sets whose order follows from that of others, and so needs no sort.

namespace voxlace::cpu {

/// `SetKernels::index` without a sort, for a `set` that holds the rows `origins` of `source`, and
/// then its padding, whose origin is -1. It keeps the bounding box of `source`. Returns false, with
/// nothing done, if `source` has no index, if a row repeats, or if so few are quicker to sort.
[[nodiscard]] bool index_subset(const Context& ctx, const CoordinateSet::Data& source,
                                const Array& origins, CoordinateSet::Data& set);

/// The cells of both or of `either` of two indexed sets, as a sorted, indexed set. The two `rows`
/// become each cell's row in `lhs` and in `rhs`, or -1. `log` is as for `SetKernels::distinct`.
[[nodiscard]] CoordinateSet::Data merge_sets(const Context& ctx, const CoordinateSet::Data& lhs,
                                             const CoordinateSet::Data& rhs, bool either,
                                             const FaultLog& log, std::span<Array> rows);

}  // namespace voxlace::cpu
