#pragma once

#include <memory>

#include "io/points/records.h"

namespace voxlace::io {

/// What a file holds, as its header tells.
struct Contents {
  struct Field {
    std::string name;
    DType dtype;
  };
  /// With x, y and z among them.
  std::vector<Field> fields{};
  std::optional<std::int64_t> count{};
  /// Whether the file's size vouches for the count, so that room for it may be allocated at once.
  bool count_is_checked = true;
  /// Whether float64 coordinates were declared as float32; see `text_dtype`.
  bool is_widened = false;
  /// Without the file's name.
  std::vector<std::string> warnings{};
  std::optional<LasHeader> las{};
  std::optional<PcdHeader> pcd{};
  std::optional<PlyElements> ply{};
  FieldShapes shapes{};

  void add_fields(const RecordLayout& layout);
  void add_text_fields(const RecordLayout& layout);
};

/// Reads the points of one format, in order.
class Decoder {
 public:
  virtual ~Decoder() = default;

  /// Fills a target for each field, and returns the number of rows: `rows`, or fewer at the end.
  /// It is never asked for more than the count.
  virtual std::int64_t read(std::span<const Strided> targets, std::int64_t rows) = 0;
  /// Checks what follows the last point.
  virtual void finish() {}

  Contents contents;
};

/// Reads tables of records that lie side by side: one, or one for each field.
class TableDecoder final : public Decoder {
 public:
  explicit TableDecoder(std::int64_t count) { contents.count = count; }

  /// Checks that `input` has room for every record.
  void add(Input input, RecordLayout layout);
  std::int64_t read(std::span<const Strided> targets, std::int64_t rows) override;

 private:
  std::vector<std::pair<Input, RecordLayout>> tables_;
};

}  // namespace voxlace::io
