#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tiling/box.h"
#include "voxlace/model.h"

namespace voxlace::tiling {

/// Which voxels a model's result for some points depends on. It is found by walking the graph
/// backwards with a box: the cells in which a node must be as it is in a whole run.
class ReceptiveField {
 public:
  /// Refuses a model in which `output` depends on a node that sees the whole cloud.
  ReceptiveField(const Model& model, const Port& output);

  /// The node that makes the voxels, and their grid.
  [[nodiscard]] const std::string& source() const { return source_name_; }
  [[nodiscard]] const VoxelGrid& grid() const { return grid_; }

  /// Holds `core`, and every voxel that the points in it depend on.
  [[nodiscard]] Box around(const Box& core) const;

  /// From a range of a node's cells on one axis to the range that they read of an input.
  using Reach = std::function<Range(int axis, Range)>;

 private:
  struct Link {
    std::size_t reader;
    std::size_t input;
    Reach reach;
  };

  /// All that reads a node comes before what that node reads.
  std::vector<Link> links_;
  std::size_t output_ = 0;
  std::size_t source_ = 0;
  std::string source_name_;
  VoxelGrid grid_;
};

}  // namespace voxlace::tiling
