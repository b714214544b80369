#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "voxlace/model.h"

// Models on point files of any size.

namespace voxlace {

/// Whether a point file holds all that the model takes.
[[nodiscard]] bool starts_from_points(const Model& model);

/// The positions, and the fields that the model's other inputs name.
[[nodiscard]] ModelValues inputs_from(const Model& model, const io::PointCloud& cloud);

/// The output that a point file gets: the first labels of the points, else their first array, else
/// null.
[[nodiscard]] const Port* point_output(const Model& model);

struct TileOptions {
  /// The side of a square tile along x and y, in the points' units. Left out, tiles are as large
  /// as `most_points` allows.
  std::optional<double> size{};
  /// A tile is split if it has more points than this, or half as many voxels with its halo.
  std::int64_t most_points = std::int64_t{1} << 21;
};

struct FileOptions {
  io::ReadOptions read{};
  TileOptions tiles{};
  /// Called as a tiled run goes on; `total` is 0 if it is not known. It may throw to stop the run.
  std::function<void(std::string_view stage, std::int64_t done, std::int64_t total)> progress{};
  /// Sees each piece of the cloud with its result, in order, before they are written.
  std::function<void(const io::PointCloud& piece, const Array& result)> inspect{};
};

struct FileSummary {
  std::int64_t points = 0;
  /// 0 if the cloud ran whole.
  std::int64_t tiles = 0;
  std::vector<std::string> warnings{};
};

/// Whether `run_file` would go tile by tile: if it is given a size, or if the file is large and the
/// model can be tiled.
[[nodiscard]] bool runs_in_tiles(const Model& model, const std::filesystem::path& input,
                                 const FileOptions& options = {});

/// Runs the model on a point file, and writes its `point_output` as `io::write_result` does. The
/// result is the same whole and in tiles.
FileSummary run_file(const Context& ctx, const Model& model, const std::filesystem::path& input,
                     const std::filesystem::path& output, const FileOptions& options = {});

}  // namespace voxlace
