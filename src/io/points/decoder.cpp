#include "io/points/decoder.h"

namespace voxlace::io {

void Contents::add_fields(const RecordLayout& layout) {
  for (const Column& column : layout.columns) fields.push_back({column.name, column.dtype()});
}

void Contents::add_text_fields(const RecordLayout& layout) {
  int widened = 0;
  for (const Column& column : layout.columns) {
    fields.push_back({column.name, text_dtype(column)});
    if (fields.back().dtype != column.stored) ++widened;
  }
  is_widened = widened == 3;
}

void TableDecoder::add(Input input, RecordLayout layout) {
  check_point_count(input, *contents.count);
  input.check_fits(*contents.count, "points", layout.size);
  contents.add_fields(layout);
  check_field_count(input, contents.fields.size());
  tables_.emplace_back(std::move(input), std::move(layout));
}

std::int64_t TableDecoder::read(std::span<const Strided> targets, std::int64_t rows) {
  for (auto& [input, layout] : tables_) {
    read_records(input, layout, targets.first(layout.columns.size()), rows);
    targets = targets.subspan(layout.columns.size());
  }
  return rows;
}

}  // namespace voxlace::io
