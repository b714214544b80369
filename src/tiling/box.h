#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace voxlace::tiling {

inline constexpr int kDims = 3;

using Voxel = std::array<std::int32_t, kDims>;

/// The integers from `least` to `greatest`; by default, none.
struct Range {
  std::int64_t least = INT64_MAX;
  std::int64_t greatest = INT64_MIN;

  void include(const Range& other) {
    least = std::min(least, other.least);
    greatest = std::max(greatest, other.greatest);
  }
  [[nodiscard]] bool meets(const Range& other) const {
    return least <= other.greatest && other.least <= greatest;
  }
};

/// The cells within a range on each axis; by default, none.
struct Box {
  std::array<Range, kDims> axes{};

  [[nodiscard]] static Box of(const std::int32_t* cell) {
    return {{Range{cell[0], cell[0]}, Range{cell[1], cell[1]}, Range{cell[2], cell[2]}}};
  }
  [[nodiscard]] bool empty() const { return axes[0].least > axes[0].greatest; }
  void include(const Box& other) {
    for (int axis = 0; axis < kDims; ++axis) axes[axis].include(other.axes[axis]);
  }
  [[nodiscard]] bool meets(const Box& other) const {
    return axes[0].meets(other.axes[0]) && axes[1].meets(other.axes[1]) &&
           axes[2].meets(other.axes[2]);
  }
};

}  // namespace voxlace::tiling
