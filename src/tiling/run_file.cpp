#include "io/text.h"
#include "model/clouds.h"
#include "voxlace/tiling.h"

namespace voxlace {
namespace {

namespace fs = std::filesystem;

/// A file that does not state its count is text, and few lines are shorter than this.
constexpr std::uintmax_t kLineBytes = 16;

/// At worst each point has a voxel of its own. A pipe is never large: it can be read only once.
bool is_large(const fs::path& input, const FileOptions& options) {
  std::error_code not_a_file;
  const std::uintmax_t bytes = fs::file_size(input, not_a_file);
  if (not_a_file) return false;
  const std::int64_t points =
      io::PointReader(input, options.read).count().value_or(bytes / kLineBytes);
  return points > options.tiles.most_points / 2;
}

FileSummary run_whole(const Context& ctx, const Model& model, const fs::path& input,
                      const fs::path& output, const FileOptions& options) {
  const io::File file(input);
  const io::PointCloud cloud = io::PointReader(file, options.read).read_rest();
  model::ResultWriter writer(model, file, output, io::summarize(cloud), options);
  writer.write(cloud,
               model::run_on_points(ctx, model, model::point_arrays(model, cloud, options.cloud)));
  return writer.finish(0, cloud.warnings);
}

}  // namespace

bool runs_in_tiles(const Model& model, const fs::path& input, const FileOptions& options) {
  if (options.tiles.size) return true;
  if (!is_large(input, options)) return false;
  try {
    const TiledModel trial(model);
    return true;
  } catch (const ValueError&) {
    return false;
  }
}

FileSummary run_file(const Context& ctx, const Model& model, const fs::path& input,
                     const fs::path& output, const FileOptions& options) {
  model::check_maps_points_to_points(model);
  if (std::error_code absent; fs::equivalent(input, output, absent)) {
    fail<ValueError>("run_file", output.string(), " would replace its input");
  }
  if (!runs_in_tiles(model, input, options)) return run_whole(ctx, model, input, output, options);

  const TiledModel tiled(model);
  TiledFile file(ctx, tiled, input, output, options);
  for (std::int64_t index = 0; index < file.count(); ++index) {
    if (options.progress) options.progress("running tiles", index, file.count());
    file.keep(index, tiled.run(ctx, file.tile(index)));
  }
  return file.finish();
}

void check_nothing_is_at(const fs::path& path) {
  if (std::error_code unknown; fs::exists(fs::symlink_status(path, unknown))) {
    fail<ValueError>(io::printable(path.string()), "exists already; give --overwrite to replace ",
                     "it, or another folder");
  }
}

}  // namespace voxlace
