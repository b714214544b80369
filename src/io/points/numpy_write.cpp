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

/// The array `points`, and one for each field. They are stored, so each one's place is known.
class NpzEncoder final : public Encoder {
 public:
  explicit NpzEncoder(const Plan& plan) : output_(plan.output), zip_(plan.output) {
    std::set<std::string> names;
    const auto reserve = [&](std::string name, std::span<const FieldView> fields,
                             const Shape& shape) {
      // A name must not become a path when the archive is unpacked.
      std::ranges::replace_if(name, [](char c) { return c == '/' || c == '\\' || c == '\0'; }, '_');
      const RecordLayout& layout = layouts_.emplace_back(layout_of(fields));
      const std::string header =
          format_npy_header(npy_description(layout.columns[0].stored), shape);
      const std::uint64_t size = header.size() + plan.count() * layout.size;
      zip_.append(zip_.reserve(claim_name(name, names) + ".npy", size), header);
    };
    reserve("points", plan.fields.first(3), {plan.count(), 3});
    const std::vector<FieldRun> runs = plan.runs();
    for (const auto& [name, fields, shape] : std::span(runs).subspan(3)) {
      reserve(name, fields,
              shape.empty() ? Shape{plan.count()} : Shape{plan.count(), std::ssize(fields)});
    }
  }

  void write(std::span<const FieldView> fields, std::int64_t rows) override {
    for (std::size_t member = 0; member < layouts_.size(); ++member) {
      const std::size_t width = layouts_[member].columns.size();
      encode_records(
          output_, layouts_[member], fields.first(width), rows,
          [&](std::span<char> block) { zip_.append(member, {block.data(), block.size()}); });
      fields = fields.subspan(width);
    }
  }

  void finish() override { zip_.finish(); }

 private:
  const Output& output_;
  ZipWriter zip_;
  std::vector<RecordLayout> layouts_;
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
