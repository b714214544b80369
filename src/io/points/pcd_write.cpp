#include "io/compression.h"
#include "io/points/formats.h"
#include "io/points/pcd_header.h"

namespace voxlace::io {
namespace {

/// The format packs whole fields, one after another, so all points are held until the end.
class CompressedEncoder final : public Encoder {
 public:
  CompressedEncoder(const Plan& plan, RecordLayout layout)
      : output_(plan.output), layout_(std::move(layout)), count_(plan.count()) {
    output_.check_limit(count_ * layout_.size, "bytes", "what compressed PCD holds",
                        std::numeric_limits<std::int32_t>::max());
    data_.resize(count_ * layout_.size);
  }

  void write(std::span<const FieldView> fields, std::int64_t rows) override {
    encode_records(output_, layout_, fields, rows, [&](std::span<char> records) {
      const std::int64_t count = records.size() / layout_.size;
      for (const Column& column : layout_.columns) {
        const Strided from{&records[column.offset], static_cast<std::ptrdiff_t>(layout_.size),
                           column.stored};
        const Strided to{&data_[count_ * column.offset],
                         static_cast<std::ptrdiff_t>(size_of(column.stored)), column.stored};
        copy_values(from, to.from(done_), count);
      }
      done_ += count;
    });
  }

  void finish() override {
    const std::string packed = lzf_packed(data_);
    output_.append(
        pack(static_cast<std::uint32_t>(packed.size()), static_cast<std::uint32_t>(data_.size())));
    output_.append(packed);
  }

 private:
  Output& output_;
  RecordLayout layout_;
  std::int64_t count_;
  std::int64_t done_ = 0;
  std::string data_;
};

/// PCL packs a colour into the bits of a float, which can be a NaN. As PCL does, text holds them as
/// an integer.
class ColourAsInteger final : public Encoder {
 public:
  ColourAsInteger(std::unique_ptr<Encoder> text, std::size_t colour)
      : text_(std::move(text)), colour_(colour) {}

  void write(std::span<const FieldView> fields, std::int64_t rows) override {
    std::vector<FieldView> changed(fields.begin(), fields.end());
    changed[colour_].values.dtype = DType::uint32;
    text_->write(changed, rows);
  }

 private:
  std::unique_ptr<Encoder> text_;
  std::size_t colour_;
};

}  // namespace

std::unique_ptr<Encoder> encode_pcd(const Plan& plan) {
  RecordLayout layout =
      plan.layout([](const FieldView& f) { return accumulator_of(f.values.dtype); });
  const bool is_text = plan.encoding == Encoding::text;
  const std::size_t colour =
      std::ranges::find(plan.fields, "rgb", &FieldView::name) - plan.fields.begin();
  const bool has_packed_colour =
      is_text && colour < plan.fields.size() && plan.fields[colour].values.dtype == DType::float32;
  if (has_packed_colour) layout.columns[colour].stored = DType::uint32;

  PcdPreamble preamble{{}, plan.count(), plan.first.pcd.value_or(PcdHeader()), plan.encoding};
  for (const Column& column : layout.columns)
    preamble.fields.push_back({column.name, column.stored});
  PcdHeader& header = preamble.header;
  if (header.height < 1 || plan.count() % header.height != 0 ||
      plan.count() / header.height != header.width) {
    header = {plan.count(), 1, header.viewpoint};
  }
  plan.output.append(format_pcd_header(preamble));

  if (plan.encoding == Encoding::compressed)
    return std::make_unique<CompressedEncoder>(plan, layout);
  auto table = table_encoder(plan.output, layout, is_text ? std::optional(' ') : std::nullopt);
  if (has_packed_colour) return std::make_unique<ColourAsInteger>(std::move(table), colour);
  return table;
}

}  // namespace voxlace::io
