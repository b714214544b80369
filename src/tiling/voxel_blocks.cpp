#include "tiling/voxel_blocks.h"

namespace voxlace::tiling {
namespace {

/// A row of coordinates starts with its batch index.
Box cell_at(const Array& cells, std::int64_t row) {
  return Box::of(cells.data<std::int32_t>() + row * (1 + kDims) + 1);
}

}  // namespace

VoxelBlocks::VoxelBlocks(const Context& ctx, const TiledModel& model, const SortedPoints& points,
                         const std::filesystem::path& output, const FileOptions& options)
    : model_(model) {
  const std::int64_t count = points.partition().block_count();
  for (std::int64_t index = 0, stored = 0; index < count; ++index) {
    options.progress("voxelising", index, count);
    const std::vector<Array> arrays = points.read(points.rows_of({index, index + 1}));
    const Tile voxels = model.parts().voxelize(ctx, arrays);
    if (index == 0) {
      cells_ = {output, voxels.cells};
      feats_ = {output, voxels.feats};
    }
    Block block{arrays[0].rows(), {stored, stored + voxels.cells.rows()}, {}};
    for (std::int64_t row = 0; row < voxels.cells.rows(); ++row) {
      block.bounds.include(cell_at(voxels.cells, row));
    }
    cells_.write(block.voxels, voxels.cells);
    feats_.write(block.voxels, voxels.feats);
    stored = block.voxels.end;
    blocks_.push_back(block);
  }
}

Box VoxelBlocks::with_halo(Rows blocks) const {
  Box core;
  for (std::int64_t i = blocks.begin; i < blocks.end; ++i) core.include(blocks_[i].bounds);
  return model_.parts().field.around(core);
}

bool VoxelBlocks::is_too_full(Rows blocks, std::int64_t most_points) const {
  std::int64_t points = 0;
  for (std::int64_t i = blocks.begin; i < blocks.end; ++i) points += blocks_[i].points;
  if (points > most_points) return true;

  const std::int64_t most_voxels = most_points / 2;
  // Splitting a tile that is nearly all halo would double the work, and save little memory.
  const Rows own{blocks_[blocks.begin].voxels.begin, blocks_[blocks.end - 1].voxels.end};
  if (own.count() <= most_voxels / 4) return false;
  const Box reach = with_halo(blocks);
  std::int64_t voxels = 0;
  for (const Block& block : blocks_) voxels += block.bounds.meets(reach) ? block.voxels.count() : 0;
  return voxels > most_voxels;
}

std::vector<Rows> VoxelBlocks::tiles(const Partition& partition, std::int64_t most_points) const {
  std::vector<Rows> found;
  for (std::vector<std::int32_t> pending{0}; !pending.empty();) {
    const Partition::Node& node = partition.node(pending.back());
    pending.pop_back();
    if (!node.is_block() && (node.parts_squares || is_too_full(node.blocks, most_points))) {
      pending.insert(pending.end(), node.children.rbegin(), node.children.rend());
    } else if (!with_halo(node.blocks).empty()) {
      found.push_back(node.blocks);
    }
  }
  return found;
}

Tile VoxelBlocks::read(Rows blocks) const {
  const Box reach = with_halo(blocks);
  // A block may reach far beyond the halo, so only one is held whole at a time.
  std::vector<Tile> parts;
  std::int64_t count = 0;
  for (const Block& block : blocks_) {
    if (!block.bounds.meets(reach)) continue;
    const Array cells = cells_.read(block.voxels);
    std::vector<std::int32_t> within;
    for (std::int32_t row = 0; row < cells.rows(); ++row) {
      if (cell_at(cells, row).meets(reach)) within.push_back(row);
    }
    parts.push_back({{}, take_rows(cells, within), take_rows(feats_.read(block.voxels), within)});
    count += std::ssize(within);
  }

  Tile tile{{}, cells_.empty(count), feats_.empty(count)};
  std::int64_t first = 0;
  for (const Tile& part : parts) {
    const std::int64_t end = first + part.cells.rows();
    copy_into(Context(), part.cells, tile.cells.slice(0, first, end));
    copy_into(Context(), part.feats, tile.feats.slice(0, first, end));
    first = end;
  }
  return tile;
}

}  // namespace voxlace::tiling
