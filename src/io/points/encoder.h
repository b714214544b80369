#pragma once

#include <functional>
#include <memory>

#include "io/output.h"
#include "io/points/records.h"

namespace voxlace::io {

/// One field of a piece.
struct FieldView {
  std::string name;
  Strided values;
};

/// Fields that follow each other and were one in the file that they came from, or a plain field.
struct FieldRun {
  std::string name;
  std::span<const FieldView> fields;
  /// Empty for a plain field.
  std::vector<std::int64_t> shape{};
};

/// What a format knows when it starts a file.
struct Plan {
  Output& output;
  /// Of every point to come.
  PointSummary all;
  Encoding encoding;
  /// The first piece, and its fields with x, y and z first.
  const PointCloud& first;
  std::span<const FieldView> fields;

  [[nodiscard]] std::int64_t count() const { return all.points + all.skipped; }
  /// A column for each field in turn, of the type that `storable` gives it, and named with a word.
  [[nodiscard]] RecordLayout layout(const std::function<DType(const FieldView&)>& storable) const;
  /// Each field is in one.
  [[nodiscard]] std::vector<FieldRun> runs() const;
};

/// Writes the points of one format, in order.
class Encoder {
 public:
  virtual ~Encoder() = default;
  virtual void write(std::span<const FieldView> fields, std::int64_t rows) = 0;
  virtual void finish() {}
};

/// Replaces `records` with those of `rows` rows, from `first` on. Column i holds field i.
void encode_block(const Origin& origin, const RecordLayout& layout,
                  std::span<const FieldView> fields, std::int64_t first, std::int64_t rows,
                  std::string& records);

/// Gives `take` the rows as records, a block at a time.
void encode_records(const Origin& origin, const RecordLayout& layout,
                    std::span<const FieldView> fields, std::int64_t rows,
                    const std::function<void(std::span<char>)>& take);

/// Appends a line of text for each record.
void append_lines(std::string& text, std::string_view records, const RecordLayout& layout,
                  char separator);

/// Appends a record for each point, or with a `separator` a line of text.
[[nodiscard]] std::unique_ptr<Encoder> table_encoder(Output& output, RecordLayout layout,
                                                     std::optional<char> separator = {});

}  // namespace voxlace::io
