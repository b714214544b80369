#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "tiling/box.h"
#include "tiling/scratch_rows.h"

namespace voxlace::tiling {

/// A k-d tree that divides all of space into blocks of few points each. It cuts by count, so its
/// size follows the data and not their extent. A tile is a subtree.
class Partition {
 public:
  struct Node {
    /// Blocks are numbered from left to right.
    Rows blocks;
    /// Cells below `cut` on `axis` go to the first child. A block is both of its own children.
    int axis = 0;
    std::int64_t cut = 0;
    std::array<std::int32_t, 2> children{};
    /// Whether the cut is one between the squares that the caller asked for.
    bool parts_squares = false;

    [[nodiscard]] bool is_block() const { return children[0] == children[1]; }
  };

  struct Options {
    /// The points that the sample stands for, and about how many a block should have.
    std::int64_t points = 0;
    std::int64_t block_points = 1;
    /// The sides, in voxels along x and y, of squares that no tile should straddle.
    std::optional<std::array<std::int64_t, 2>> square{};
  };

  Partition() = default;
  Partition(std::vector<Voxel> sample, const Options& options);

  /// The root is node 0.
  [[nodiscard]] const Node& node(std::int32_t index) const { return nodes_[index]; }
  [[nodiscard]] std::int64_t block_count() const { return nodes_[0].blocks.end; }

  [[nodiscard]] std::vector<std::int32_t> blocks_of(std::span<const Voxel> voxels) const;

 private:
  std::int32_t grow(std::span<Voxel> sample, std::int64_t first_block);

  std::vector<Node> nodes_;
  std::optional<std::array<std::int64_t, 2>> square_;
  /// In samples: a block's size, and the fewest that are parted only to keep to the squares.
  double block_size_ = 0;
  double fewest_for_squares_ = 0;
};

}  // namespace voxlace::tiling
