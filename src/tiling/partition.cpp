#include "tiling/partition.h"

#include <utility>

#include "core/arithmetic.h"

namespace voxlace::tiling {
namespace {

/// A run has a fixed cost, so squares with fewer points than this between them share one.
constexpr double kFewestPoints = 256;

/// About the most blocks that either rule for cutting makes: tables have an entry for each.
constexpr double kMostBlocks = 1 << 13;

struct Cut {
  int axis;
  std::int64_t at;
};

/// The multiple of a step that is nearest the median and has samples on both sides, on the axis
/// along which most samples spread widest. Outliers have no say in that.
std::optional<Cut> find_cut(std::span<Voxel> sample, std::span<const std::int64_t> steps) {
  std::optional<Cut> best;
  std::int64_t widest = -1;
  for (int axis = 0; axis < std::ssize(steps); ++axis) {
    const auto ranked = [&](std::size_t rank) -> std::int64_t {
      std::ranges::nth_element(sample, sample.begin() + rank, {},
                               [axis](const Voxel& voxel) { return voxel[axis]; });
      return sample[rank][axis];
    };
    const std::int64_t step = steps[axis];
    const std::size_t last = sample.size() - 1;
    const std::int64_t first_line = floor_div(ranked(0), step) + 1;
    const std::int64_t last_line = floor_div(ranked(last), step);
    const std::int64_t spread = ranked(last - last / 10) - ranked(last / 10);
    if (first_line > last_line || spread <= widest) continue;
    const std::int64_t nearest = floor_div(ranked(sample.size() / 2) + step / 2, step);
    best = {axis, std::clamp(nearest, first_line, last_line) * step};
    widest = spread;
  }
  return best;
}

}  // namespace

Partition::Partition(std::vector<Voxel> sample, const Options& options) : square_(options.square) {
  const auto points = static_cast<double>(std::max<std::int64_t>(options.points, 1));
  const auto in_samples = [&](double count) {
    return std::max(count / points, 1 / kMostBlocks) * static_cast<double>(sample.size());
  };
  block_size_ = in_samples(static_cast<double>(options.block_points));
  fewest_for_squares_ = in_samples(kFewestPoints);
  grow(sample, 0);
}

std::int32_t Partition::grow(std::span<Voxel> sample, std::int64_t first_block) {
  constexpr std::int64_t kAnywhere[kDims] = {1, 1, 1};
  const auto count = static_cast<double>(sample.size());
  std::optional<Cut> cut;
  if (square_ && count > fewest_for_squares_) cut = find_cut(sample, *square_);
  Node node{.blocks = {first_block, first_block + 1}, .parts_squares = cut.has_value()};
  if (!cut && count > block_size_) cut = find_cut(sample, kAnywhere);

  const auto index = static_cast<std::int32_t>(nodes_.size());
  nodes_.emplace_back();
  node.children = {index, index};
  if (cut) {
    const auto above = std::ranges::partition(
        sample, [&](const Voxel& voxel) { return voxel[cut->axis] < cut->at; });
    node.axis = cut->axis;
    node.cut = cut->at;
    node.children[0] = grow({sample.begin(), above.begin()}, first_block);
    node.children[1] = grow(above, nodes_[node.children[0]].blocks.end);
    node.blocks.end = nodes_[node.children[1]].blocks.end;
  }
  nodes_[index] = node;
  return index;
}

std::vector<std::int32_t> Partition::blocks_of(std::span<const Voxel> voxels) const {
  // Several voxels descend in step, so that none waits for the loads of the level before.
  constexpr std::size_t kInStep = 32;
  std::vector<std::int32_t> at(voxels.size());
  for (std::size_t first = 0; first < voxels.size(); first += kInStep) {
    const std::size_t end = std::min(first + kInStep, voxels.size());
    for (std::int32_t moved = 1; moved != 0;) {
      moved = 0;
      for (std::size_t i = first; i < end; ++i) {
        const Node& node = nodes_[at[i]];
        const std::int32_t child = node.children[voxels[i][node.axis] >= node.cut ? 1 : 0];
        moved |= child ^ std::exchange(at[i], child);
      }
    }
  }
  for (std::int32_t& index : at) index = static_cast<std::int32_t>(nodes_[index].blocks.begin);
  return at;
}

}  // namespace voxlace::tiling
