#pragma once

#include <cstdint>

#include "voxlace/voxelize.h"

// A point whose voxel would not fit int32 is a stray return or a writer's mark for "none". A model
// treats it as not finite.

namespace voxlace::model {

struct FarPoints {
  std::int64_t far = 0;
  /// Of the finite points, far or not.
  std::int64_t all = 0;

  /// Throws if most points are far: then they are the cloud, and the grid cannot hold it.
  void check_are_strays() const;
};

/// A copy of host points' positions in which the far ones are NaN. Adds them to `counts`.
[[nodiscard]] Array without_far_points(const Points& points, const VoxelGrid& grid,
                                       FarPoints& counts);

}  // namespace voxlace::model
