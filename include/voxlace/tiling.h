#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <vector>

#include "voxlace/clouds.h"

// The parts of a tiled `run_file`, for callers that run the tiles elsewhere.

namespace voxlace {

/// All that a part of the result depends on, in host arrays.
struct Tile {
  /// The voxels of the tile's points, and then those of the halo around them.
  Array cells;
  Array feats;
  /// int32 (N,): each point's voxel among those.
  Array rows;
  /// Those of the model's inputs that it reads again after voxelising; mostly none.
  std::vector<Array> points{};
};

/// A model cut in two at its voxels, so that a halo costs its voxels and not its points. Copies
/// share everything.
class TiledModel {
 public:
  /// Refuses, naming the node, a model whose receptive field has no bound.
  explicit TiledModel(const Model& model);

  /// The `point_output` of the tile's points, on the host. Half types come as float32.
  [[nodiscard]] Array run(const Context& ctx, const Tile& tile) const;

  struct Parts;
  [[nodiscard]] const Parts& parts() const { return *parts_; }

 private:
  std::shared_ptr<const Parts> parts_;
};

/// A point file, sorted into tiles. They lie in nameless files beside the output, which go with
/// this object or with the process.
class TiledFile {
 public:
  /// Reads and voxelises the whole input, on `ctx`.
  TiledFile(const Context& ctx, const TiledModel& model, const std::filesystem::path& input,
            const std::filesystem::path& output, const FileOptions& options = {});
  TiledFile(TiledFile&&) noexcept;
  TiledFile& operator=(TiledFile&&) noexcept;
  ~TiledFile();

  /// The same input, model and options give the same tiles.
  [[nodiscard]] std::int64_t count() const;
  [[nodiscard]] Tile tile(std::int64_t index) const;

  /// Takes what `TiledModel::run` gave for a tile. Tiles may come in any order.
  void keep(std::int64_t index, const Array& result);

  /// Writes the output, once every tile's result is kept.
  FileSummary finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace voxlace
