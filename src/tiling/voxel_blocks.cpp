#include "tiling/voxel_blocks.h"

#include "core/parallel.h"
#include "model/scale_check.h"
#include "tiling/coarse_share.h"

namespace voxlace::tiling {
namespace {

/// A row of coordinates starts with its batch index.
const std::int32_t* coordinates_at(const Array& cells, std::int64_t row) {
  return cells.data<std::int32_t>() + row * (1 + kDims) + 1;
}

Box cell_at(const Array& cells, std::int64_t row) { return Box::of(coordinates_at(cells, row)); }

void shift(const Array& rows, std::int64_t by) {
  for (std::int32_t& row : rows.span<std::int32_t>()) row += static_cast<std::int32_t>(by);
}

}  // namespace

VoxelBlocks::VoxelBlocks(const Context& ctx, const TiledModel& model, const SortedPoints& points,
                         const std::filesystem::path& output, const FileOptions& options)
    : model_(model) {
  // A block is too small to share among threads, so each takes its own.
  constexpr std::int64_t kBatch = 32;
  const int threads = ctx.device().is_cuda() ? 1 : get_num_threads();
  const std::int64_t count = points.partition().block_count();
  const auto rows_of = [&](std::int64_t block) { return points.rows_of({block, block + 1}); };
  const Axes& stride = model.parts().whole.info().coarsest_stride;
  CoarseShare share(stride, points.count());
  const auto store = [&](const std::vector<Tile>& batch) {
    for (const Tile& voxels : batch) {
      if (blocks_.empty()) {
        cells_ = {output, voxels.cells};
        feats_ = {output, voxels.feats};
        rows_ = {output, voxels.rows};
      }
      append(voxels, rows_of(std::ssize(blocks_)));
      for (std::int64_t row = 0; !stride.empty() && row < voxels.cells.rows(); ++row) {
        share.add(coordinates_at(voxels.cells, row));
      }
    }
  };
  std::vector<Tile> done;
  for (std::int64_t first = 0; first < count; first += kBatch) {
    options.progress("voxelising", first, count);
    std::vector<Tile> batch(std::min(kBatch, count - first));
    parallel_tasks(1 + std::ssize(batch), threads, [&](std::int64_t task, int /*thread*/) {
      if (task == 0) return store(done);
      batch[task - 1] = model.parts().voxelize(ctx, points.read(rows_of(first + task - 1)));
    });
    done = std::move(batch);
  }
  store(done);
  if (stride.empty()) return;
  const Rows all = voxels_of({0, count});
  model::check_scale({points.count(), all.count(), share.value()},
                     [&] { return cells_.read(all); });
}

void VoxelBlocks::append(const Tile& voxels, std::span<const Rows> points) {
  const std::int64_t first = blocks_.empty() ? 0 : blocks_.back().voxels.end;
  Block block{voxels.rows.rows(), {first, first + voxels.cells.rows()}, {}};
  for (std::int64_t row = 0; row < voxels.cells.rows(); ++row) {
    block.bounds.include(cell_at(voxels.cells, row));
  }
  shift(voxels.rows, first);
  cells_.write(block.voxels, voxels.cells);
  feats_.write(block.voxels, voxels.feats);
  rows_.write(points, voxels.rows);
  blocks_.push_back(block);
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
  if (voxels_of(blocks).count() <= most_voxels / 4) return false;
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

Tile VoxelBlocks::read(Rows blocks, const SortedPoints& points) const {
  const Box reach = with_halo(blocks);
  std::vector<Rows> sources;
  for (std::int64_t i = blocks.begin; i < blocks.end; ++i) sources.push_back(blocks_[i].voxels);
  for (std::int64_t i = 0; i < std::ssize(blocks_); ++i) {
    const bool is_own = i >= blocks.begin && i < blocks.end;
    if (!is_own && blocks_[i].bounds.meets(reach)) sources.push_back(blocks_[i].voxels);
  }

  // A block may reach far beyond the halo, so it is cut down as soon as it is read.
  std::vector<Array> cells(sources.size());
  std::vector<Array> feats(sources.size());
  parallel_tasks(std::ssize(sources), get_num_threads(), [&](std::int64_t i, int /*thread*/) {
    cells[i] = cells_.read(sources[i]);
    feats[i] = feats_.read(sources[i]);
    if (i < blocks.count()) return;
    std::vector<std::int32_t> within;
    for (std::int32_t row = 0; row < cells[i].rows(); ++row) {
      if (cell_at(cells[i], row).meets(reach)) within.push_back(row);
    }
    cells[i] = take_rows(cells[i], within);
    feats[i] = take_rows(feats[i], within);
  });

  const std::vector<Rows> parts = points.rows_of(blocks);
  Tile tile{concatenated(cells), concatenated(feats), rows_.read(parts)};
  shift(tile.rows, -voxels_of(blocks).begin);
  for (const std::size_t input : model_.parts().reread) {
    tile.points.push_back(points.read(parts, input));
  }
  return tile;
}

}  // namespace voxlace::tiling
