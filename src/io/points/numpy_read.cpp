#include "io/npy.h"
#include "io/points/formats.h"
#include "io/zip.h"

namespace voxlace::io {
namespace {

/// An array whose header has been read.
struct Opened {
  Input data;
  NpyHeader header = read_npy_header(data);
};

/// The columns of an array of shape (N,) or (N, width), which `name_of_column` names.
RecordLayout plain_layout(const Opened& array,
                          const std::function<std::string(std::int64_t)>& name_of_column) {
  const NpyType type = npy_type(array.data, array.header.description);
  if (!type.is_real()) {
    array.data.refuse("points must be numbers that are real, not ",
                      in_quotes(array.header.description.text));
  }
  const std::int64_t width = array.header.shape.size() > 1 ? array.header.shape[1] : 1;
  check_field_count(array.data, width);
  RecordLayout layout;
  for (std::int64_t i = 0; i < width; ++i)
    layout.add(name_of_column(i), *type.dtype, type.big_endian);
  return layout;
}

RecordLayout record_layout(const Opened& array, std::vector<std::string>& left_out,
                           FieldShapes& shapes) {
  const Input& origin = array.data;
  RecordLayout layout;
  for (const PythonLiteral& field : array.header.description.items) {
    if (field.items.size() < 2) origin.refuse("the header is malformed: a field has no type");
    const PythonLiteral& label = field.items[0];  // a name, or (title, name)
    const std::string& name = label.items.empty() ? label.text : label.items.back().text;
    const NpyType type = npy_type(origin, field.items[1]);
    const Shape shape = field.items.size() > 2 ? npy_shape(origin, field.items[2]) : Shape{};
    std::int64_t values = 1;
    for (const std::int64_t extent : shape) {
      check_field_count(origin, extent);
      check_field_count(origin, values *= extent);
    }
    if (!type.is_real()) {
      layout.size += values * type.size;
      if (!name.empty()) left_out.push_back(in_quotes(name));
      continue;
    }
    check_field_count(origin, layout.columns.size() + values);
    origin.check_limit(name.size() * values, "bytes of names", "kMaxLineBytes", kMaxLineBytes);
    if (!shape.empty()) shapes[name] = {shape.begin(), shape.end()};
    for (std::int64_t i = 0; i < values; ++i) {
      layout.add(shape.empty() ? name : value_name(name, i), *type.dtype, type.big_endian);
    }
  }
  return layout;
}

RecordLayout points_layout(const Opened& array, std::vector<std::string>& left_out,
                           FieldShapes& shapes) {
  const Shape& shape = array.header.shape;
  if (array.header.description.is_sequence) {
    if (shape.size() == 1) return record_layout(array, left_out, shapes);
    array.data.refuse("a record array of points must have one axis, but its shape is ", shape);
  }
  if (shape.size() != 2 || shape[1] < 3) {
    array.data.refuse("points must have shape (N, 3 or more), but the array's is ", shape);
  }
  constexpr std::int64_t kFewColumns = 16;
  if (shape[0] >= 3 && shape[0] <= kFewColumns && shape[1] > 4 * kFewColumns) {
    array.data.refuse("shape ", shape, " has a row for each axis; save its transpose");
  }
  return plain_layout(array, column_name);
}

/// Columns that follow each other are read side by side: from `file`, or without it from a copy.
void add_array(TableDecoder& decoder, Opened array, RecordLayout layout, const File* file) {
  const std::int64_t count = *decoder.contents.count;
  if (!array.header.fortran_order || array.header.shape.size() < 2) {
    return decoder.add(std::move(array.data), std::move(layout));
  }
  array.data.check_fits(count, "points", layout.size);
  const std::uint64_t start = file != nullptr ? array.data.position() : 0;
  const File source =
      file != nullptr ? *file
                      : File(array.data.name, std::string(array.data.take(count * layout.size)));
  for (const Column& column : layout.columns) {
    RecordLayout alone;
    alone.add(column.name, column.stored, column.big_endian);
    decoder.add(Input(source, start + count * column.offset, count * alone.size), alone);
  }
}

void warn_of(Decoder& decoder, const std::string& what, const std::vector<std::string>& left_out) {
  if (left_out.empty()) return;
  decoder.contents.warnings.push_back(what + " were left out: " + joined(left_out));
}

std::string stem_of(const ZipMember& member) {
  return member.name.substr(0, member.name.rfind(".npy"));
}

/// The array of points, or of their x if each axis has its own.
const ZipMember& leading_member(const File& file, const ZipReader& zip) {
  std::vector<std::string> names;
  for (const ZipMember& member : zip.members()) names.push_back(lowered(stem_of(member)));
  for (const char* const usual : {"points", "xyz", "positions", "coords", "coord", "pos", "x"}) {
    const auto found = std::ranges::find(names, usual);
    if (found != names.end()) return zip.members()[found - names.begin()];
  }
  if (names.size() != 1) {
    file.refuse("it needs an array named points, but has ", in_quotes(joined(names)));
  }
  return zip.members()[0];
}

bool is_field_of(const Opened& array, std::int64_t count) {
  const NpyHeader& header = array.header;
  return (header.shape.size() == 1 || header.shape.size() == 2) && header.shape[0] == count &&
         header.description.text.find_first_of("iufb") == 1 &&
         npy_type(array.data, header.description).is_real();
}

}  // namespace

std::unique_ptr<Decoder> decode_npy(const File& file, const ReadOptions& /*options*/) {
  Opened array{Input(file)};
  std::vector<std::string> left_out;
  FieldShapes shapes;
  const RecordLayout layout = points_layout(array, left_out, shapes);
  const std::int64_t count = array.header.shape[0];
  const std::uint64_t bytes = array.data.left();
  check_point_count(file, count);
  auto decoder = std::make_unique<TableDecoder>(count);
  decoder->contents.shapes = std::move(shapes);
  add_array(*decoder, std::move(array), layout, &file);
  warn_of(*decoder, "fields that are not plain numbers", left_out);
  if (const std::uint64_t spare = bytes - count * layout.size; spare > 0) {
    decoder->contents.warnings.push_back(std::to_string(spare) +
                                         " bytes after the array were not read");
  }
  return decoder;
}

std::unique_ptr<Decoder> decode_npz(const File& file, const ReadOptions& /*options*/) {
  ZipReader zip(file);
  const ZipMember& leader = leading_member(file, zip);
  Opened points{zip.open(leader)};
  std::vector<std::string> left_out;
  FieldShapes shapes;
  const bool is_x = points.header.shape.size() == 1 && axis_named(stem_of(leader)) == 0;
  const RecordLayout layout = is_x ? plain_layout(points, [](std::int64_t) { return "x"; })
                                   : points_layout(points, left_out, shapes);
  const std::int64_t count = points.header.shape[0];
  check_point_count(file, count);
  auto decoder = std::make_unique<TableDecoder>(count);
  decoder->contents.shapes = std::move(shapes);
  add_array(*decoder, std::move(points), layout, nullptr);

  std::set<std::string> names;
  for (const Column& column : layout.columns) names.insert(column.name);
  for (const ZipMember& member : zip.members()) {
    if (&member == &leader || !member.name.ends_with(".npy")) continue;
    const std::string stem = stem_of(member);
    Opened array{zip.open(member)};
    if (!is_field_of(array, count)) {
      left_out.push_back(in_quotes(stem));
      continue;
    }
    const RecordLayout columns = plain_layout(array, [&](std::int64_t i) {
      return claim_name(array.header.shape.size() == 1 ? stem : value_name(stem, i), names);
    });
    if (array.header.shape.size() == 2) decoder->contents.shapes[stem] = {array.header.shape[1]};
    add_array(*decoder, std::move(array), columns, nullptr);
  }
  warn_of(*decoder, "arrays and fields that are not numbers for each point", left_out);
  return decoder;
}

}  // namespace voxlace::io
