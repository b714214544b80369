#include <utility>

#include "io/npy.h"
#include "io/points/formats.h"
#include "io/zip.h"

namespace voxlace::io {
namespace {

RecordLayout layout_of(std::span<const FieldView> fields) {
  RecordLayout layout;
  for (const auto& [name, values] : fields) layout.add(name, npy_storable(values.dtype));
  return layout;
}

/// The array `points`, and one for each field. An archive is written one array after another, so
/// points that come in pieces wait in a second file, which is never committed.
class NpzEncoder final : public Encoder {
 public:
  explicit NpzEncoder(const Plan& plan) : output_(plan.output), count_(plan.count()) {
    std::set<std::string> names;
    const auto add = [&](std::string name, std::span<const FieldView> fields, const Shape& shape) {
      // A name must not become a path when the archive is unpacked.
      std::ranges::replace_if(name, [](char c) { return c == '/' || c == '\\' || c == '\0'; }, '_');
      const RecordLayout layout = layout_of(fields);
      arrays_.push_back({claim_name(name, names) + ".npy",
                         format_npy_header(npy_description(layout.columns[0].stored), shape),
                         layout, static_cast<std::size_t>(fields.data() - plan.fields.data())});
    };
    add("points", plan.fields.first(3), {count_, 3});
    const std::vector<FieldRun> runs = plan.runs();
    for (const auto& [name, fields, shape] : std::span(runs).subspan(3))
      add(name, fields, shape.empty() ? Shape{count_} : Shape{count_, std::ssize(fields)});
  }

  void write(std::span<const FieldView> fields, std::int64_t rows) override {
    if (output_.size() > 0) return;  // Only empty pieces can follow a whole cloud.
    if (rows == count_) {
      return write_archive([&](const Member& array) { return records(array, fields, rows); });
    }
    if (!pieces_) pieces_.emplace(output_.name);
    std::uint64_t start = 0;
    for (const Member& array : arrays_) {
      for (Input input = records(array, fields, rows); input.left() > 0;) {
        const std::uint64_t offset = start + done_ * array.layout.size + input.position();
        pieces_->write_at(offset, input.take(input.peek(1).size()));
      }
      start += count_ * array.layout.size;
    }
    done_ += rows;
  }

  void finish() override {
    if (output_.size() > 0 || !pieces_) return;
    write_archive(
        [&, file = pieces_->contents(), start = std::uint64_t{0}](const Member& array) mutable {
          const std::uint64_t size = count_ * array.layout.size;
          return Input(file, std::exchange(start, start + size), size);
        });
  }

 private:
  struct Member {
    std::string name;
    std::string header;
    RecordLayout layout;
    std::size_t first_field;
  };

  /// The array's part of a piece, encoded as it is read.
  [[nodiscard]] Input records(const Member& array, std::span<const FieldView> fields,
                              std::int64_t rows) const {
    const RecordLayout& layout = array.layout;
    fields = fields.subspan(array.first_field, layout.columns.size());
    const auto next = [this, &layout, fields, rows,
                       first = std::int64_t{0}](std::string& block) mutable {
      if (first == rows) return false;
      const std::int64_t count = std::min(layout.block_rows(), rows - first);
      encode_block(output_, layout, fields, std::exchange(first, first + count), count, block);
      return true;
    };
    return Input::from_blocks(output_.name, rows * layout.size, next);
  }

  void write_archive(const std::function<Input(const Member&)>& values) {
    ZipWriter zip(output_, ZipWriter::Method::store);
    for (const Member& array : arrays_) zip.add(array.name, array.header, values(array));
    zip.finish();
  }

  Output& output_;
  std::int64_t count_;
  std::vector<Member> arrays_;
  std::optional<Output> pieces_;
  std::int64_t done_ = 0;
};

}  // namespace

std::unique_ptr<Encoder> encode_npy(const Plan& plan) {
  RecordLayout layout = layout_of(plan.fields);
  std::vector<std::string> descriptions;
  for (const auto& [name, fields, shape] : plan.runs()) {
    std::string extents;
    for (const std::int64_t extent : shape) extents += std::to_string(extent) + ',';
    descriptions.push_back('(' + python_string(name) + ", " +
                           npy_description(npy_storable(fields[0].values.dtype)) +
                           (shape.empty() ? ")" : ", (" + extents + "))"));
  }
  plan.output.append(
      plan.first.fields.empty()
          ? format_npy_header(npy_description(layout.columns[0].stored), {plan.count(), 3})
          : format_npy_header('[' + joined(descriptions) + ']', {plan.count()}));
  return table_encoder(plan.output, std::move(layout));
}

std::unique_ptr<Encoder> encode_npz(const Plan& plan) { return std::make_unique<NpzEncoder>(plan); }

}  // namespace voxlace::io
