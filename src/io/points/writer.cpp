#include "io/npy.h"
#include "io/points/asprs.h"
#include "io/points/cloud.h"
#include "io/points/colours.h"
#include "io/points/formats.h"
#include "voxlace/context.h"

namespace voxlace::io {
namespace {

std::vector<FieldView> views_of(const PointCloud& cloud, const PointFormat& format,
                                Encoding encoding) {
  std::vector<FieldView> fields;
  fields.reserve(3 + cloud.fields.size());
  for (int axis = 0; axis < 3; ++axis) {
    fields.push_back({column_name(axis), strided(cloud.positions, axis)});
  }
  for (const auto& [name, values] : cloud.fields) {
    fields.push_back({name, strided(values)});
    // PCL packs a colour into a float's bits. Those are often a NaN, which text would not keep.
    if (encoding == Encoding::text && name == "rgb" && values.dtype() == DType::float32) {
      fields.back().values.dtype = DType::uint32;
    }
  }
  if (format.encode == encode_las || format.encode == encode_ply) {
    std::ranges::move(unpacked_colours(cloud), std::back_inserter(fields));
  }
  return fields;
}

Encoding encoding_for(const Origin& origin, const PointFormat& format,
                      const WriteOptions& options) {
  constexpr std::string_view kNames[] = {"binary", "text", "compressed"};
  const Encoding encoding = options.encoding.value_or(format.first_encoding);
  if (encoding < format.first_encoding || encoding > format.last_encoding) {
    origin.refuse("a ", format.extension, " file has no ", kNames[static_cast<int>(encoding)],
                  " encoding");
  }
  return encoding;
}

}  // namespace

struct PointWriter::State {
  State(const std::filesystem::path& path, const PointSummary& summary, const WriteOptions& options)
      : format(point_format_of({path.string()})),
        encoding(encoding_for({path.string()}, format, options)),
        output(path),
        all(summary) {
    if (lowered(output.name).ends_with(".copc.laz")) {
      output.refuse("COPC cannot be written, since it reorders the points; ",
                    "leave \".copc\" out of the name for plain LAZ");
    }
  }

  [[nodiscard]] std::int64_t count() const { return all.points + all.skipped; }

  /// Checks a piece whose names and types `kind` spells out, and calls `write(is_first)`.
  void add(std::int64_t rows, const std::string& kind, const std::function<void(bool)>& write) {
    check_open();
    const bool is_first = first_kind.empty();
    if (is_first) first_kind = kind;
    if (kind != first_kind) output.refuse("a piece's fields differ from the first piece's");
    if (done + rows > count())
      output.refuse("there are more than the ", count(), " points announced");
    is_open = false;  // for good, if `write` throws
    write(is_first);
    is_open = true;
    done += rows;
  }

  void check_open() const {
    if (!is_open) output.refuse("it is finished, or an earlier piece could not be written");
  }

  const PointFormat& format;
  Encoding encoding;
  Output output;
  PointSummary all;
  std::unique_ptr<Encoder> encoder;
  std::string first_kind;
  std::int64_t done = 0;
  bool is_open = true;
};

PointWriter::PointWriter(const std::filesystem::path& path, const PointSummary& all,
                         const WriteOptions& options)
    : state_(std::make_unique<State>(path, all, options)) {}
PointWriter::PointWriter(PointWriter&&) noexcept = default;
PointWriter& PointWriter::operator=(PointWriter&&) noexcept = default;
PointWriter::~PointWriter() = default;

void PointWriter::write(const PointCloud& piece) {
  check_cloud(piece, "write_points");
  State& state = *state_;
  const std::vector<FieldView> fields = views_of(piece, state.format, state.encoding);
  check_field_count(state.output, fields.size());
  std::string kind;
  for (const auto& [name, values] : fields) kind += name + '\0' + pack(values.dtype);
  state.add(piece.positions.rows(), kind, [&](bool is_first) {
    if (is_first) {
      state.encoder = state.format.encode({state.output, state.all, state.encoding, piece, fields});
    }
    state.encoder->write(fields, piece.positions.rows());
  });
}

void PointWriter::write_result(const PointCloud& piece, const Array& result, std::string_view name,
                               std::optional<std::int32_t> ground) {
  check_cloud(piece, "write_result");
  const std::int64_t rows = piece.positions.rows();
  if (result.rank() < 1 || result.rank() > 2 || result.rows() != rows) {
    fail<ValueError>("write_result", "the result needs a row for each of ", rows,
                     " points, but has shape ", result.shape());
  }
  State& state = *state_;
  if (state.format.result != ResultForm::alone) {
    PointCloud extended = with_result(piece, result, name);
    if (state.format.result == ResultForm::field_and_class && ground && result.rank() == 1) {
      assign_ground_class(extended, result, *ground);
    }
    return write(extended);
  }
  const Array values = packed(Context(), result, npy_storable(result.dtype()));
  Shape shape = values.shape();
  shape[0] = state.count();
  const std::string header = format_npy_header(npy_description(values.dtype()), shape);
  state.add(rows, header, [&](bool is_first) {
    if (is_first) state.output.append(header);
    state.output.append(bytes_of(values));
  });
}

void PointWriter::finish() {
  State& state = *state_;
  state.check_open();
  if (state.first_kind.empty()) state.output.refuse("no piece was written, not even an empty one");
  if (state.done != state.count()) {
    state.output.refuse(state.count(), " points were announced, but ", state.done, " written");
  }
  state.is_open = false;
  if (state.encoder) state.encoder->finish();
  state.output.commit();
}

void write_points(const std::filesystem::path& path, const PointCloud& cloud,
                  const WriteOptions& options) {
  check_cloud(cloud, "write_points");
  PointWriter writer(path, summarize(cloud), options);
  writer.write(cloud);
  writer.finish();
}

void write_result(const std::filesystem::path& path, const PointCloud& cloud, const Array& result,
                  std::string_view name, std::optional<std::int32_t> ground) {
  check_cloud(cloud, "write_result");
  PointWriter writer(path, summarize(cloud));
  writer.write_result(cloud, result, name, ground);
  writer.finish();
}

}  // namespace voxlace::io
