#include "model/far_points.h"

#include <algorithm>
#include <limits>

#include "backends/portable/points.h"

namespace voxlace::model {

void FarPoints::check_are_strays() const {
  if (2 * far <= all) return;
  fail<ValueError>("model", far, " of ", all, " points are so far from the origin that their ",
                   "voxels do not fit int32; if they are not in metres, give --units, and else ",
                   "subtract a local origin");
}

Array without_far_points(const Points& points, const VoxelGrid& grid, FarPoints& counts) {
  const Context host;
  Array positions = host.empty(points.positions.shape(), points.positions.dtype());
  copy_into(host, points.positions, positions);
  const std::int64_t dims = positions.cols();
  visit_among<float, double>(positions.dtype(), [&]<class Real>() {
    const portable::GridPoints<Real> on_grid(points, grid);
    for (std::int64_t row = 0; row < positions.rows(); ++row) {
      Real u[kMaxDims];
      if (!on_grid.locate(row, {}, u)) continue;
      ++counts.all;
      if (std::all_of(u, u + dims, [](Real x) { return x >= -0x1p31 && x < 0x1p31; })) continue;
      ++counts.far;
      std::fill_n(positions.data<Real>() + dims * row, dims,
                  std::numeric_limits<Real>::quiet_NaN());
    }
  });
  return positions;
}

}  // namespace voxlace::model
