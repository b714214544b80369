#pragma once

#include "tiling/receptive_field.h"
#include "tiling/tile_memory.h"
#include "voxlace/tiling.h"

namespace voxlace {

struct TiledModel::Parts {
  explicit Parts(const Model& model);

  /// The voxels of some points, given as `model::point_arrays`, and each point's row.
  [[nodiscard]] Tile voxelize(const Context& ctx, const std::vector<Array>& points) const;

  Model whole;
  tiling::ReceptiveField field;
  /// From points to their voxels, and from voxels and points to the points' result.
  Model front;
  Model back;
  /// Which of the whole model's inputs `back` takes, after the voxels and the points' rows.
  std::vector<std::size_t> reread;
  mutable tiling::TileMemory memory;
};

}  // namespace voxlace
