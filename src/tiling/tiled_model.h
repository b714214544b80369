#pragma once

#include "tiling/receptive_field.h"
#include "voxlace/tiling.h"

namespace voxlace {

struct TiledModel::Parts {
  explicit Parts(const Model& model);

  /// The voxels of some points, given as `model::point_arrays`, in the form of a tile's.
  [[nodiscard]] Tile voxelize(const Context& ctx, const std::vector<Array>& points) const;

  Model whole;
  tiling::ReceptiveField field;
  /// From points to their voxels, and from voxels and points to the points' result.
  Model front;
  Model back;
};

}  // namespace voxlace
