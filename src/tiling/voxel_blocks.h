#pragma once

#include <vector>

#include "tiling/sorted_points.h"
#include "tiling/tiled_model.h"

namespace voxlace::tiling {

/// The voxels of a sorted cloud, on disk, block after block.
class VoxelBlocks {
 public:
  VoxelBlocks(const Context& ctx, const TiledModel& model, const SortedPoints& points,
              const std::filesystem::path& output, const FileOptions& options);

  /// The runs of blocks that make tiles: the largest subtrees that are not too full. None is empty.
  [[nodiscard]] std::vector<Rows> tiles(const Partition& partition, std::int64_t most_points) const;

  [[nodiscard]] Tile read(Rows blocks, const SortedPoints& points) const;

 private:
  struct Block {
    std::int64_t points;
    Rows voxels;
    Box bounds;
  };

  void append(const Tile& voxels, std::span<const Rows> points);
  [[nodiscard]] Rows voxels_of(Rows blocks) const {
    return {blocks_[blocks.begin].voxels.begin, blocks_[blocks.end - 1].voxels.end};
  }
  [[nodiscard]] Box with_halo(Rows blocks) const;
  [[nodiscard]] bool is_too_full(Rows blocks, std::int64_t most_points) const;

  TiledModel model_;
  std::vector<Block> blocks_;
  ScratchRows cells_;
  ScratchRows feats_;
  /// For each sorted point, the row of its voxel.
  ScratchRows rows_;
};

}  // namespace voxlace::tiling
