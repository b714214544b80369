#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "voxlace/voxelize.h"

// A network's input, computed from points. Training and the model runtime both call this, so a
// model sees the same numbers in each.

namespace voxlace {

/// What a voxel can tell from its own points alone. An offset is `voxel_fractions`, in [0, 1].
enum class VoxelFeature : std::uint8_t {
  occupancy,   ///< one channel of ones
  offset,      ///< D channels: the mean offset of the voxel's points
  offset_min,  ///< D channels: the least offset on each axis
  offset_max,  ///< D channels: the greatest offset on each axis
};

/// The feature whose enumerator is spelled `name`.
[[nodiscard]] VoxelFeature voxel_feature_named(std::string_view name);

[[nodiscard]] std::int64_t channels_of(std::span<const VoxelFeature> features, int dims);

/// The voxels of `quantize_points` with float32 channels: `features` in their order, then the mean
/// of float (N, C) `point_feats` if they are given. Waits for the device, unless the voxels are
/// padded to a `capacity`.
[[nodiscard]] Voxels voxel_features(const Context& ctx, const Points& points, const VoxelGrid& grid,
                                    std::span<const VoxelFeature> features,
                                    const Array& point_feats = {},
                                    std::optional<std::int64_t> capacity = std::nullopt);

}  // namespace voxlace
