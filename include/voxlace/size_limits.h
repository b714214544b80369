#pragma once

#include <cstdint>

namespace voxlace {

/// Rows in a coordinate set or a cloud, and candidate sites while a set is derived from another.
inline constexpr std::int64_t kMaxRows = std::int64_t{1} << 30;

/// The edges that a kernel relation could have: its taps times the rows of its smaller set.
inline constexpr std::int64_t kMaxEdges = std::int64_t{1} << 32;

/// Taps in a kernel.
inline constexpr std::int64_t kMaxTaps = std::int64_t{1} << 15;

/// The magnitude of a kernel's offset, stride or padding, in cells.
inline constexpr std::int64_t kMaxReach = (std::int64_t{1} << 30) - 1;

/// Channels in or out of a convolution.
inline constexpr std::int64_t kMaxChannels = std::int64_t{1} << 15;

}  // namespace voxlace
