#pragma once

#include <cstdint>

#include "voxlace/voxelize.h"

namespace voxlace {

/// int32 (batch_size, count): rows of each batch item, of which the first is its lowest, and each
/// other is the farthest from those before it. Ties go to the lowest row, and no row comes twice. A
/// point that is not finite is never taken, and an item that runs out is padded with -1. Every back
/// end gives the same rows. Waits for the device if there are batch indices or active rows.
[[nodiscard]] Array farthest_points(const Context& ctx, const Points& points, std::int64_t count,
                                    std::int64_t batch_size = 1);

}  // namespace voxlace
