#include "io/compression.h"
#include "io/points/formats.h"
#include "io/points/pcd_header.h"

namespace voxlace::io {
namespace {

/// The format packs whole fields, one after another, so all points are held until the end.
class CompressedEncoder final : public Encoder {
 public:
  CompressedEncoder(const Plan& plan, RecordLayout layout, std::vector<PcdField> fields)
      : output_(plan.output),
        layout_(std::move(layout)),
        fields_(std::move(fields)),
        count_(plan.count()) {
    output_.check_limit(count_ * layout_.size, "bytes", "what compressed PCD holds",
                        std::numeric_limits<std::int32_t>::max());
    data_.resize(count_ * layout_.size);
  }

  void write(std::span<const FieldView> fields, std::int64_t rows) override {
    encode_records(output_, layout_, fields, rows, [&](std::span<char> records) {
      const std::int64_t count = records.size() / layout_.size;
      std::size_t start = 0;
      for (const PcdField& field : fields_) {
        const std::size_t size = size_of(field.dtype);
        const auto width = static_cast<std::ptrdiff_t>(field.count * size);
        for (std::ptrdiff_t at = 0; at < width; at += size) {
          const Strided from{&records[start + at], static_cast<std::ptrdiff_t>(layout_.size),
                             field.dtype};
          const Strided to{&data_[count_ * start + at], width, field.dtype};
          copy_values(from, to.from(done_), count);
        }
        start += width;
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
  std::vector<PcdField> fields_;
  std::int64_t count_;
  std::int64_t done_ = 0;
  std::string data_;
};

}  // namespace

std::unique_ptr<Encoder> encode_pcd(const Plan& plan) {
  RecordLayout layout =
      plan.layout([](const FieldView& f) { return accumulator_of(f.values.dtype); });
  PcdPreamble preamble{{}, plan.count(), plan.first.pcd.value_or(PcdHeader()), plan.encoding};
  std::set<std::string> names;
  for (const FieldRun& run : plan.runs()) {
    preamble.fields.push_back({claim_name(as_word(run.name), names),
                               accumulator_of(run.fields[0].values.dtype), std::ssize(run.fields)});
  }
  PcdHeader& header = preamble.header;
  if (header.height < 1 || plan.count() % header.height != 0 ||
      plan.count() / header.height != header.width) {
    header = {plan.count(), 1, header.viewpoint};
  }
  plan.output.append(format_pcd_header(preamble));

  if (plan.encoding == Encoding::compressed)
    return std::make_unique<CompressedEncoder>(plan, layout, preamble.fields);
  return table_encoder(plan.output, layout,
                       plan.encoding == Encoding::text ? std::optional(' ') : std::nullopt);
}

}  // namespace voxlace::io
