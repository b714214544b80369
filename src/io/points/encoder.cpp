#include "io/points/encoder.h"

#include <iomanip>

namespace voxlace::io {
namespace {

void append_lines(std::string& text, std::string_view records, const RecordLayout& layout,
                  char separator) {
  for (; !records.empty(); records.remove_prefix(layout.size)) {
    for (const Column& column : layout.columns) {
      const auto append = [&]<class T>() {
        append_number(text, value_at<T>(records, column.offset));
      };
      is_float(column.stored) ? visit_among<float, double>(column.stored, append)
                              : visit_integer(column.stored, append);
      text += separator;
    }
    text.back() = '\n';
  }
}

class TableEncoder final : public Encoder {
 public:
  TableEncoder(Output& output, RecordLayout layout, std::optional<char> separator)
      : output_(output), layout_(std::move(layout)), separator_(separator) {}

  void write(std::span<const FieldView> fields, std::int64_t rows) override {
    std::string text;
    encode_records(output_, layout_, fields, rows, [&](std::span<char> block) {
      const std::string_view records(block.data(), block.size());
      if (!separator_) return output_.append(records);
      text.clear();
      append_lines(text, records, layout_, *separator_);
      output_.append(text);
    });
  }

 private:
  Output& output_;
  RecordLayout layout_;
  std::optional<char> separator_;
};

}  // namespace

RecordLayout Plan::layout(const std::function<DType(const FieldView&)>& storable) const {
  RecordLayout result;
  std::set<std::string> names;
  for (const FieldView& field : fields) {
    result.add(claim_name(as_word(field.name), names), storable(field));
  }
  return result;
}

void encode_records(const Origin& origin, const RecordLayout& layout,
                    std::span<const FieldView> fields, std::int64_t rows,
                    const std::function<void(std::span<char>)>& take) {
  std::string records;
  for (std::int64_t first = 0; first < rows; first += layout.block_rows()) {
    records.assign(std::min(layout.block_rows(), rows - first) * layout.size, '\0');
    for (std::size_t i = 0; i < fields.size(); ++i) {
      const Column& column = layout.columns[i];
      const auto misfit = store_column(fields[i].values.from(first), column, records, layout.size);
      if (!misfit) continue;
      origin.refuse("the field ", in_quotes(fields[i].name), " holds ", std::setprecision(17),
                    *misfit, ", but this file stores it ",
                    column.bits > 0 ? "in " + std::to_string(column.bits) + " bits"
                                    : "as " + std::string(name_of(column.stored)),
                    column.scaling ? " after a scale and an offset" : "");
    }
    take(records);
  }
}

std::unique_ptr<Encoder> table_encoder(Output& output, RecordLayout layout,
                                       std::optional<char> separator) {
  return std::make_unique<TableEncoder>(output, std::move(layout), separator);
}

}  // namespace voxlace::io
