#pragma once

#include "backends/topology.h"

namespace voxlace::cpu {

/// `SetKernels::index` without a sort, for a `set` that holds the rows `origins` of `source`, and
/// then its padding, whose origin is -1. It keeps the bounding box of `source`. Returns false, with
/// nothing done, if `source` has no index, if a row repeats, or if so few are quicker to sort.
[[nodiscard]] bool index_subset(const Context& ctx, const CoordinateSet::Data& source,
                                const Array& origins, CoordinateSet::Data& set);

}  // namespace voxlace::cpu
