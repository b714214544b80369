#pragma once

#include <cstdint>
#include <optional>

#include "voxlace/tensor.h"

namespace voxlace {

/// Points in space.
struct Points {
  /// float32 or float64, (N, D) with any strides. A voxel grid takes half types too, as float32.
  Array positions;
  /// Any integer type, (N,), not negative. Left out, all points are item 0.
  Array batch_indices{};
  /// int32 (1,): only that many leading points are real.
  Array active_rows{};
};

/// A point p lies at u = (p - origin) / voxel_size, computed in the points' precision, and so in
/// the voxel floor(u). A point that is not finite lies nowhere.
struct VoxelGrid {
  PerAxis<double> voxel_size = 1.0;
  PerAxis<double> origin = 0.0;
};

struct VoxelizeOptions {
  Reduction reduction = Reduction::mean;
  Axes stride = 1;
  /// Pads the voxels to this many rows and does not wait for the device.
  std::optional<std::int64_t> capacity{};
};

/// The occupied voxels in ascending order, and each point's voxel or -1. Waits for the device.
[[nodiscard]] MergedCells quantize_points(const Context& ctx, const Points& points,
                                          const VoxelGrid& grid,
                                          const VoxelizeOptions& options = {});

struct Voxels {
  SparseTensor tensor;
  /// int32 (N,): each point's row in `tensor`, or -1.
  Array inverse;
};

/// `quantize_points`, then `reduce_rows` of the (N, C) `feats`.
[[nodiscard]] Voxels voxelize(const Context& ctx, const Points& points, const Array& feats,
                              const VoxelGrid& grid, const VoxelizeOptions& options = {});

/// u - floor(u) as float32 (N, D): where in its voxel each point lies. Zeros if it lies nowhere.
[[nodiscard]] Array voxel_fractions(const Context& ctx, const Points& points,
                                    const VoxelGrid& grid);

enum class Interpolation : std::uint8_t {
  containing,  ///< the voxel floor(u)
  nearest,     ///< the voxel floor(u + 0.5)
  linear,      ///< the 2^D corners around u, blended; a missing one counts as zero
};

/// The rows of `set` that each point reads, and their weights. `stride` is that of the cells whose
/// size is the grid's `voxel_size`, as in VoxelizeOptions. Only a set of stride 1 needs none.
[[nodiscard]] RowMap point_voxel_map(const Context& ctx, const Points& points,
                                     const CoordinateSet& set, const VoxelGrid& grid,
                                     Interpolation interpolation,
                                     const std::optional<Axes>& stride = std::nullopt);

/// (N, C): `gather_rows` through `point_voxel_map`.
[[nodiscard]] Array devoxelize(const Context& ctx, const Points& points, const SparseTensor& voxels,
                               const VoxelGrid& grid,
                               Interpolation interpolation = Interpolation::linear,
                               const std::optional<Axes>& stride = std::nullopt);

}  // namespace voxlace
