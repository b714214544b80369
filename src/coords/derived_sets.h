#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "backends/fault_log.h"
#include "core/checks.h"
#include "voxlace/relation.h"

namespace voxlace {

struct Points;

/// Throws unless `coords` is an integer (N, 1 + D) array with a supported D.
void check_coords(const Checks& check, std::string_view name, const Array& coords);

/// Throws unless `points` has the types and shapes that `Points` states.
void check_points(const Checks& check, std::string_view name, const Points& points);

/// The distinct `cells` as a sorted set; see `SetKernels::distinct` and `finish_set`. `source`
/// is the set that the cells came from.
[[nodiscard]] CoordinateSet distinct_cells(const Context& ctx, const Array& cells,
                                           const Axes& stride, const FaultLog& log,
                                           const Array& inverse = {},
                                           const CoordinateSet* source = nullptr);

/// The output set of a forward relation. `spec` is spelled out.
[[nodiscard]] CoordinateSet coarser_set(const Context& ctx, const CoordinateSet& fine,
                                        const KernelSpec& spec, const OutputOptions& options);

/// The output set of a transposed relation. `spec` is spelled out.
[[nodiscard]] CoordinateSet finer_set(const Context& ctx, const CoordinateSet& coarse,
                                      const KernelSpec& spec, const OutputOptions& options);

}  // namespace voxlace
