#include "io/points/encoder.h"

#include <iomanip>

namespace voxlace::io {
namespace {

/// The run that `rest` starts with, if its values are all still there, in order and of one type.
std::optional<FieldRun> leading_run(const PointCloud& cloud, std::span<const FieldView> rest) {
  if (!rest[0].name.ends_with("_0")) return {};
  const std::string name = rest[0].name.substr(0, rest[0].name.size() - 2);
  const auto found = cloud.shapes.find(name);
  if (found == cloud.shapes.end() || axis_named(name) || cloud.find(name) != nullptr) return {};
  std::int64_t count = 1;
  for (const std::int64_t extent : found->second) {
    if (extent < 1 || extent > std::ssize(rest) / count) return {};
    count *= extent;
  }
  for (std::int64_t i = 0; i < count; ++i) {
    if (rest[i].name != value_name(name, i) || rest[i].values.dtype != rest[0].values.dtype)
      return {};
  }
  return FieldRun{name, rest.first(count), found->second};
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

std::vector<FieldRun> Plan::runs() const {
  std::vector<FieldRun> result;
  for (auto rest = fields; !rest.empty(); rest = rest.subspan(result.back().fields.size())) {
    result.push_back(leading_run(first, rest).value_or(FieldRun{rest[0].name, rest.first(1)}));
  }
  return result;
}

void append_lines(std::string& text, std::string_view records, const RecordLayout& layout,
                  char separator) {
  for (; !records.empty(); records.remove_prefix(layout.size)) {
    for (const Column& column : layout.columns) {
      append_word(text, records.substr(column.offset), column.stored);
      text += separator;
    }
    text.back() = '\n';
  }
}

void encode_block(const Origin& origin, const RecordLayout& layout,
                  std::span<const FieldView> fields, std::int64_t first, std::int64_t rows,
                  std::string& records) {
  records.assign(rows * layout.size, '\0');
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
}

void encode_records(const Origin& origin, const RecordLayout& layout,
                    std::span<const FieldView> fields, std::int64_t rows,
                    const std::function<void(std::span<char>)>& take) {
  std::string records;
  for (std::int64_t first = 0; first < rows; first += layout.block_rows()) {
    encode_block(origin, layout, fields, first, std::min(layout.block_rows(), rows - first),
                 records);
    take(records);
  }
}

std::unique_ptr<Encoder> table_encoder(Output& output, RecordLayout layout,
                                       std::optional<char> separator) {
  return std::make_unique<TableEncoder>(output, std::move(layout), separator);
}

}  // namespace voxlace::io
