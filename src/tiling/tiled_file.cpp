#include <cmath>

#include "io/input.h"
#include "model/clouds.h"
#include "tiling/voxel_blocks.h"

namespace voxlace {
namespace {

using tiling::Rows;

FileOptions checked(FileOptions options) {
  const TileOptions& tiles = options.tiles;
  if (tiles.size && !(std::isfinite(*tiles.size) && *tiles.size > 0)) {
    fail<ValueError>("tile", "needs a positive size, but has ", *tiles.size);
  }
  if (tiles.most_points < 1) {
    fail<ValueError>("tile", "most_points must be positive, but is ", tiles.most_points);
  }
  if (!options.progress) options.progress = [](std::string_view, std::int64_t, std::int64_t) {};
  return options;
}

/// A name that no writer takes is refused before the work, and not after it.
std::filesystem::path checked_output(const std::filesystem::path& path) {
  const io::PointWriter trial(path, {});
  return path;
}

}  // namespace

struct TiledFile::State {
  State(const Context& ctx, const TiledModel& tiled, const std::filesystem::path& input_path,
        const std::filesystem::path& output_path, const FileOptions& given)
      : model(tiled.parts().whole),
        options(checked(given)),
        output(checked_output(output_path)),
        input(input_path),
        reader(input, options.read),
        points(reader, model, tiled.parts().field.grid(), output, options),
        voxels(ctx, tiled, points, output, options),
        tiles(voxels.tiles(points.partition(), options.tiles.most_points)),
        is_kept(tiles.size()) {
    // Points that take no part depend on no voxel, and so on no tile.
    const std::int64_t nowhere = points.partition().block_count();
    for (const Rows& rows : points.rows_of({nowhere, nowhere + 1})) {
      const Array result = model::run_on_points(ctx, model, points.read({&rows, 1}));
      if (!results) results.emplace(output, result);
      results->write(rows, result);
    }
  }

  [[nodiscard]] Rows blocks_of(std::int64_t tile) const {
    if (tile < 0 || tile >= std::ssize(tiles)) {
      fail<ValueError>("tile", "there is no tile ", tile, " among ", tiles.size());
    }
    return tiles[tile];
  }

  Model model;
  FileOptions options;
  std::filesystem::path output;
  io::File input;
  io::PointReader reader;
  tiling::SortedPoints points;
  tiling::VoxelBlocks voxels;
  std::vector<Rows> tiles;
  std::vector<bool> is_kept;
  /// In the order of the sorted points.
  std::optional<tiling::ScratchRows> results;
};

TiledFile::TiledFile(const Context& ctx, const TiledModel& model,
                     const std::filesystem::path& input, const std::filesystem::path& output,
                     const FileOptions& options)
    : state_(std::make_unique<State>(ctx, model, input, output, options)) {}
TiledFile::TiledFile(TiledFile&&) noexcept = default;
TiledFile& TiledFile::operator=(TiledFile&&) noexcept = default;
TiledFile::~TiledFile() = default;

std::int64_t TiledFile::count() const { return std::ssize(state_->tiles); }

Tile TiledFile::tile(std::int64_t index) const {
  return state_->voxels.read(state_->blocks_of(index), state_->points);
}

void TiledFile::keep(std::int64_t index, const Array& result) {
  state_->results->write(state_->points.rows_of(state_->blocks_of(index)), result);
  state_->is_kept[index] = true;
}

FileSummary TiledFile::finish() {
  const State& state = *state_;
  if (const auto missing = std::ranges::count(state.is_kept, false); missing > 0) {
    fail<ValueError>("tile", missing, " of ", count(), " tiles have no result yet");
  }
  const tiling::SortedPoints& points = state.points;
  io::PointReader reader(state.input, state.options.read);
  model::ResultWriter writer(state.model, state.input, state.output, points.summary(),
                             state.options);
  for (std::int64_t index = 0; index < points.piece_count(); ++index) {
    const Rows rows = points.piece(index);
    state.options.progress("writing", rows.begin, points.count());
    io::PointCloud piece = reader.read(tiling::SortedPoints::kPieceRows);
    if (piece.positions.rows() != rows.count()) state.input.refuse("it changed while it was read");
    piece.positions = packed(Context(), piece.positions, points.position_dtype());
    writer.write(std::move(piece), points.unsorted(rows, state.results->read(rows)));
  }
  return writer.finish(count(), state.reader.warnings());
}

}  // namespace voxlace
