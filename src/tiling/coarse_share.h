#pragma once

#include <cstdint>
#include <unordered_set>

#include "core/arithmetic.h"
#include "tiling/box.h"
#include "voxlace/axes.h"

namespace voxlace::tiling {

/// How many cells of a stride there are for each voxel of a cloud that comes in parts. It is exact
/// up to a million points; beyond, a hash of the cells picks a sample of them.
class CoarseShare {
 public:
  CoarseShare(const Axes& stride, std::int64_t points)
      : stride_(stride), one_in_(1 + static_cast<std::uint64_t>(points >> 20)) {}

  void add(const std::int32_t* voxel) {
    std::uint64_t hash = 0;
    for (int axis = 0; axis < stride_.size(); ++axis) {
      hash += static_cast<std::uint64_t>(floor_div<std::int64_t>(voxel[axis], stride_[axis])) + 1;
      hash *= 0x9e3779b97f4a7c15;
      hash ^= hash >> 32;
    }
    if (hash % one_in_ != 0) return;
    ++voxels_;
    cells_.insert(hash);
  }

  [[nodiscard]] double value() const {
    return voxels_ == 0 ? 0 : static_cast<double>(cells_.size()) / static_cast<double>(voxels_);
  }

 private:
  Axes stride_;
  std::uint64_t one_in_;
  std::int64_t voxels_ = 0;
  std::unordered_set<std::uint64_t> cells_;
};

}  // namespace voxlace::tiling
