#pragma once

#include <cstdint>
#include <functional>

#include "model/program.h"

// A network that is given millimetres or degrees for metres finds no shapes, yet labels every
// point. The sizes of the sets that it builds anyway give that away.

namespace voxlace::model {

struct VoxelCounts {
  std::int64_t points = 0;
  std::int64_t voxels = 0;
  /// How many of the model's coarsest cells there are for each voxel.
  double coarse_share = 0;
};

/// Throws if the cloud has no structure at the model's scale. `cells` gives the voxels' coordinates
/// on the host, and is called only if they are few.
void check_scale(const VoxelCounts& counts, const std::function<Array()>& cells);

/// For a run that has `voxels` leading rows of `coords`, and `coarse` cells.
void check_scale(const Context& ctx, std::int64_t points, const Array& coords, std::int64_t voxels,
                 std::int64_t coarse);

/// Adds that check to a program that starts from points and has cells coarse enough to tell by.
void add_scale_check(Program& program);

}  // namespace voxlace::model
