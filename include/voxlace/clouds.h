#pragma once

#include <bitset>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "voxlace/model.h"
#include "voxlace/units.h"

// Models on point files of any size.

namespace voxlace {

/// Whether a point file holds all that the model takes.
[[nodiscard]] bool starts_from_points(const Model& model);

/// Whether its one input is a float `tensor` of shape (N, 3) or (N, 4), which `inputs_from` fills
/// with x, y, z and then intensity.
[[nodiscard]] bool takes_point_tensor(const Model& model);

enum class UpAxis : std::uint8_t { x, y, z, minus_x, minus_y, minus_z };

/// From "x", "-x" and so on.
[[nodiscard]] UpAxis up_axis_named(std::string_view name);

/// From ASPRS classes such as "3,4,5". "all" stands for all but noise.
[[nodiscard]] std::bitset<256> classes_named(std::string_view list);

/// What a model must know of a cloud beside its points.
struct CloudOptions {
  /// Left out, those of a LAS header, and else metres.
  std::optional<Units> units{};
  UpAxis up = UpAxis::z;
  /// The ASPRS classes beside 0, 1 and 2 whose points may become ground. Noise takes part only if
  /// its class, 7 or 18, is among them.
  std::bitset<256> reclassify{};
};

/// The cloud's positions in metres and with z up. Those of noise and withheld points are NaN, so
/// that they take no part and get the label -1.
[[nodiscard]] Array positions_for(const Model& model, const io::PointCloud& cloud,
                                  const CloudOptions& options = {});

/// Those positions, and the fields that the model's other inputs name.
[[nodiscard]] ModelValues inputs_from(const Model& model, const io::PointCloud& cloud,
                                      const CloudOptions& options = {});

/// The output that a point file gets: the first labels of the points, else their first array, else
/// null.
[[nodiscard]] const Port* point_output(const Model& model);

struct TileOptions {
  /// The side of a square tile along x and y, in metres. Left out, tiles are as large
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
  CloudOptions cloud{};
};

struct FileSummary {
  std::int64_t points = 0;
  /// 0 if the cloud ran whole.
  std::int64_t tiles = 0;
  std::vector<std::string> warnings{};
  /// How many points got another ASPRS class, if the output has classes that the model assigns.
  std::optional<std::int64_t> changed{};
  /// What the coordinates were taken to be in.
  Units units{};
};

/// Whether `run_file` would go tile by tile: if it is given a size, or if the file is large and the
/// model can be tiled.
[[nodiscard]] bool runs_in_tiles(const Model& model, const std::filesystem::path& input,
                                 const FileOptions& options = {});

/// Runs the model on a point file, and writes its `point_output` as `io::write_result` does. The
/// result is the same whole and in tiles. The output's coordinates are the input's.
FileSummary run_file(const Context& ctx, const Model& model, const std::filesystem::path& input,
                     const std::filesystem::path& output, const FileOptions& options = {});

/// Throws if anything is at `path`. It guards an output whose name the user did not give.
void check_nothing_is_at(const std::filesystem::path& path);

}  // namespace voxlace
