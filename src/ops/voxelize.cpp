#include "voxlace/voxelize.h"

#include "core/checks.h"

namespace voxlace {

Voxels voxelize(const Context& ctx, const Points& points, const Array& feats, const VoxelGrid& grid,
                const VoxelizeOptions& options) {
  const MergedCells voxels = quantize_points(ctx, points, grid, options);
  Checks(ctx, "voxelize").features("feats", feats, voxels.inverse.rows());
  return {{voxels.set, reduce_rows(ctx, row_map_of(voxels), feats, options.reduction).values},
          voxels.inverse};
}

Array devoxelize(const Context& ctx, const Points& points, const SparseTensor& voxels,
                 const VoxelGrid& grid, Interpolation interpolation,
                 const std::optional<Axes>& stride) {
  return gather_rows(ctx, point_voxel_map(ctx, points, voxels.set(), grid, interpolation, stride),
                     voxels.feats());
}

}  // namespace voxlace
