#include <array>
#include <cmath>

#include "io/compression.h"
#include "io/points/formats.h"
#include "io/points/ply_elements.h"
#include "voxlace/context.h"

namespace voxlace::io {
namespace {

/// The index of x, y and z among the fields, whose names become UTF-8.
std::array<std::size_t, 3> find_axes(const Origin& origin, std::vector<Contents::Field>& fields) {
  std::set<std::string> names;
  std::array<std::optional<std::size_t>, 3> found;
  for (std::size_t i = 0; i < fields.size(); ++i) {
    std::string& name = fields[i].name;
    name = name.empty() ? "column" + std::to_string(i) : as_utf8(name);
    if (!names.insert(name).second) origin.refuse("two fields are named ", in_quotes(name));
    const std::optional<int> axis = axis_named(name);
    if (axis && found[*axis]) origin.refuse("two fields could be the coordinate ", lowered(name));
    if (axis) found[*axis] = i;
  }
  for (int axis = 0; axis < 3; ++axis) {
    if (found[axis]) continue;
    origin.refuse("points need the fields x, y and z, but there is no ", column_name(axis),
                  " among ", in_quotes(joined(names)));
  }
  return {*found[0], *found[1], *found[2]};
}

void convert(Strided from, Strided to, std::int64_t rows) {
  std::array<double, 1024> block{};
  for (std::int64_t first = 0; first < rows; first += std::ssize(block)) {
    const auto values = std::span(block).first(std::min(std::ssize(block), rows - first));
    load_values(from.from(first), values);
    store_values(values, to.from(first));
  }
}

/// Joins one array of each block, and frees those as it goes.
template <class Pick>
Array concatenated(std::vector<PointCloud>& blocks, std::int64_t rows, const Pick& pick) {
  Shape shape = pick(blocks[0]).shape();
  shape[0] = rows;
  Array whole = Context().empty(shape, pick(blocks[0]).dtype());
  char* end = static_cast<char*>(whole.address());
  for (PointCloud& block : blocks) {
    end = std::ranges::copy(bytes_of(pick(block)), end).out;
    pick(block) = {};
  }
  return whole;
}

bool is_float32(double value) { return std::isnan(value) || static_cast<float>(value) == value; }

}  // namespace

struct PointReader::State {
  State(const File& source, const ReadOptions& options)
      : file(source),
        decoder(point_format_of(file).decode(file, options)),
        contents(decoder->contents) {
    OpenDecoder* const decode = point_format_of(file).decode;
    if (!options.fields.empty() && decode != decode_text && decode != decode_raw) {
      contents.warnings.emplace_back("--fields was not used: it is for text and .bin files");
    }
    for (const Contents::Field& field : contents.fields) point_bytes += size_of(field.dtype);
    for (const std::size_t axis : find_axes(file, contents.fields)) {
      const DType dtype = contents.fields[axis].dtype;
      if (dtype != DType::float32 && size_of(dtype) > 2) position_dtype = DType::float64;
    }
  }

  /// Allocates for `most` points, or for those that are left.
  PointCloud read_block(std::int64_t most) {
    const std::int64_t left = has_ended ? 0 : contents.count ? *contents.count - done : most;
    const std::int64_t wanted = std::min(most, left);
    const Context host;
    PointCloud block{host.empty({wanted, 3}, position_dtype)};
    std::array<Array, 3> unconverted;
    std::vector<Strided> targets;
    for (const auto& [name, dtype] : contents.fields) {
      const std::optional<int> axis = axis_named(name);
      if (axis && dtype == position_dtype) {
        targets.push_back(strided(block.positions, *axis));
        continue;
      }
      Array& values =
          axis ? unconverted[*axis] : block.fields.emplace_back(PointField{name, {}}).values;
      values = host.empty({wanted}, dtype);
      targets.push_back(strided(values));
    }

    const std::int64_t rows = wanted > 0 ? decoder->read(targets, wanted) : 0;
    check_point_count(file, done += rows);
    if (!has_ended && (rows < wanted || done == contents.count)) {
      has_ended = true;
      decoder->finish();
    }
    for (int axis = 0; axis < 3; ++axis) {
      if (!unconverted[axis].defined()) continue;
      convert(strided(unconverted[axis]), strided(block.positions, axis), rows);
    }
    block.positions = block.positions.slice(0, 0, rows);
    for (PointField& field : block.fields) field.values = field.values.slice(0, 0, rows);
    return block;
  }

  /// Memory follows the points that turn out to be there.
  PointCloud read_in_blocks(std::int64_t most) {
    const std::int64_t block_rows = 1 + 16 * kBlockBytes / point_bytes;
    const std::int64_t first = done;
    std::vector<PointCloud> blocks;
    do {
      blocks.push_back(read_block(std::min(block_rows, most - (done - first))));
    } while (!has_ended && done - first < most);

    PointCloud piece{
        concatenated(blocks, done - first, [](PointCloud& b) -> Array& { return b.positions; })};
    for (std::size_t i = 0; i < blocks[0].fields.size(); ++i) {
      const auto pick = [i](PointCloud& b) -> Array& { return b.fields[i].values; };
      piece.fields.push_back({blocks[0].fields[i].name, concatenated(blocks, done - first, pick)});
    }
    return piece;
  }

  File file;
  std::unique_ptr<Decoder> decoder;
  Contents& contents;
  DType position_dtype = DType::float32;
  std::size_t point_bytes = 0;
  std::int64_t done = 0;
  bool has_ended = false;
};

PointReader::PointReader(const std::filesystem::path& path, const ReadOptions& options)
    : PointReader(File(path), options) {}
PointReader::PointReader(const File& file, const ReadOptions& options)
    : state_(std::make_unique<State>(file, options)) {}
PointReader::PointReader(PointReader&&) noexcept = default;
PointReader& PointReader::operator=(PointReader&&) noexcept = default;
PointReader::~PointReader() = default;

std::optional<std::int64_t> PointReader::count() const { return state_->contents.count; }

PointCloud PointReader::read(std::int64_t most) {
  if (most < 1) fail<ValueError>("read_points", "a piece needs at least 1 point, not ", most);
  const Contents& contents = state_->contents;
  PointCloud piece = contents.count && contents.count_is_checked ? state_->read_block(most)
                                                                 : state_->read_in_blocks(most);
  piece.las = contents.las;
  piece.pcd = contents.pcd;
  piece.ply = contents.ply;
  for (const auto& [name, shape] : contents.shapes) piece.shapes[as_utf8(name)] = shape;
  return piece;
}

bool PointReader::can_narrow(const PointCloud& piece) const {
  return state_->contents.is_widened &&
         std::ranges::all_of(piece.positions.span<double>(), is_float32);
}

PointCloud PointReader::read_rest() {
  check_expansion(state_->file,
                  (count().value_or(state_->done) - state_->done) * state_->point_bytes);
  PointCloud cloud = read(std::numeric_limits<std::int64_t>::max());
  if (can_narrow(cloud)) cloud.positions = packed(Context(), cloud.positions, DType::float32);
  if (cloud.ply) cloud.ply = PlyElements{without_points(state_->file)};
  cloud.warnings = warnings();
  return cloud;
}

std::vector<std::string> PointReader::warnings() const {
  std::vector<std::string> lines = state_->contents.warnings;
  for (std::string& line : lines) line.insert(0, '[' + printable(state_->file.name) + "] ");
  return lines;
}

PointCloud read_points(const std::filesystem::path& path, const ReadOptions& options) {
  return PointReader(path, options).read_rest();
}

}  // namespace voxlace::io
