#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "io/input.h"
#include "io/values.h"

// Most point formats are a table: a record of bytes, or a line of words, for each point.

namespace voxlace::io {

/// Where and how one field is stored in a record.
struct Column {
  std::string name;
  DType stored = DType::float32;
  std::size_t offset = 0;
  bool big_endian = false;

  /// For a field that shares its byte: `bits` bits, from bit `shift`.
  int bits = 0;
  int shift = 0;

  /// The value is stored * scale + offset.
  struct Scaling {
    double scale = 1;
    double offset = 0;
  };
  std::optional<Scaling> scaling{};

  /// The stored bytes that mean NaN.
  std::optional<std::uint64_t> no_data{};

  /// The type of the field's values.
  [[nodiscard]] DType dtype() const {
    return scaling || (no_data && is_integer(stored)) ? DType::float64 : stored;
  }
};

struct RecordLayout {
  std::vector<Column> columns{};
  /// Bytes in a record, which the columns need not cover.
  std::size_t size = 0;

  /// Puts a column at the record's end.
  Column& add(std::string name, DType stored, bool big_endian = false);
  /// Records that make a block of about kBlockBytes.
  [[nodiscard]] std::int64_t block_rows() const;
};

/// Reads `rows` records into `targets`, one for each column.
void read_records(Input& input, const RecordLayout& layout, std::span<const Strided> targets,
                  std::int64_t rows);

/// Stores values in a column of zeroed `records`. Returns the first that it does not hold, if any.
[[nodiscard]] std::optional<double> store_column(Strided values, const Column& column,
                                                 std::span<char> records, std::size_t record_size);

/// Whether the column holds all `rows` values exactly.
[[nodiscard]] bool holds(const Column& column, Strided values, std::int64_t rows);

/// The type in which text of this column is read. Text can hold map coordinates under
/// the name "float", so coordinates are read as float64.
[[nodiscard]] DType text_dtype(const Column& column);

/// Stores a word of text that is declared as `declared`; false if it is not such a value.
[[nodiscard]] bool store_word(std::string_view word, DType declared, Strided target);

/// Appends the value that `bytes` starts with as text. It is no half float.
void append_word(std::string& text, std::string_view bytes, DType dtype);

/// The name of one value of a field that has several: name_0, name_1, ...
[[nodiscard]] std::string value_name(const std::string& name, std::int64_t index);

/// The name of a column that has none: x, y, z, column3, column4, ...
[[nodiscard]] std::string column_name(std::int64_t index);

/// A name for each of `width` columns, from those that the user gave the leading ones. It is empty
/// for a column that is left out.
[[nodiscard]] std::vector<std::string> given_names(const Origin& origin,
                                                   std::vector<std::string> names,
                                                   std::size_t width);

/// 0, 1 or 2 for x, y or z in any case.
[[nodiscard]] std::optional<int> axis_named(std::string_view name);

/// Both throw if a cloud of this size is beyond the limits.
void check_point_count(const Origin& origin, std::uint64_t points);
void check_field_count(const Origin& origin, std::uint64_t fields);

}  // namespace voxlace::io
