#include <cmath>
#include <ctime>

#include "io/points/formats.h"
#include "io/points/las_extra_bytes.h"
#include "io/points/las_layout.h"
#include "io/points/las_plan.h"
#include "io/points/laz.h"

namespace voxlace::io {
namespace {

// Bits of the global encoding.
constexpr std::uint16_t kHoldsWaveforms = 1 << 1;
constexpr std::uint16_t kInventsReturns = 1 << 3;
constexpr std::uint16_t kUsesWkt = 1 << 4;

/// The header's own, if that version has the point format.
int version_for(const LasHeader& header, const LasFormat& format) {
  const int oldest = format.is_wide ? 4 : format.has_waveform ? 3 : format.has_colour ? 2 : 0;
  return std::clamp(header.minor_version, oldest, format.is_wide ? LasBlock::kNewestVersion : 4);
}

/// The wide formats must say that they use WKT, but that would hide a system that only keys give.
bool has_only_geotiff(const LasHeader& header) {
  return std::ranges::any_of(header.records, LasRecordKind{"LASF_Projection", 34735}) &&
         std::ranges::none_of(header.records, LasRecordKind{"LASF_Projection", 2112});
}

std::array<std::uint16_t, 2> day_and_year_now() {
  const std::time_t now = std::time(nullptr);
  std::tm date{};
  gmtime_r(&now, &date);
  return {static_cast<std::uint16_t>(date.tm_yday + 1),
          static_cast<std::uint16_t>(date.tm_year + 1900)};
}

LasBlock block_for(const LasHeader& header, const LasFormat& format) {
  LasBlock block{.system = padded<32>("OTHER"), .day_and_year = day_and_year_now()};
  block.set_identity(header.identity);
  block.major_version = 1;
  block.minor_version = version_for(header, format);
  if (format.is_wide && !has_only_geotiff(header)) block.global_encoding |= kUsesWkt;
  block.time_offset = header.time_offset;
  block.software = padded<32>("voxlace");
  block.header_size = block.standard_size();
  block.format = header.point_format;
  block.scale = header.scale;
  block.offset = header.offset;
  return block;
}

class LasEncoder final : public Encoder {
 public:
  explicit LasEncoder(const Plan& plan)
      : output_(plan.output),
        las_(plan_las(plan)),
        standard_(standard_layout(output_, las_.header.point_format)),
        format_(las_format(output_, las_.header.point_format)),
        block_(block_for(las_.header, format_)),
        ranges_(las_.header, standard_.size),
        all_(plan.all) {
    output_.check_limit(las_.layout.size, "bytes for each point", "what LAS holds", 0xffff);
    block_.point_size = las_.layout.size;
    if (!is_given(standard("return_number")) && block_.minor_version >= 3) {
      block_.global_encoding |= kInventsReturns;
    }
    if (plan.encoding == Encoding::compressed) {
      block_.format |= LasBlock::kCompressed;
      compressor_.emplace(output_, block_);
    }
    output_.append(format_las_block(block_));
    for (const LasRecord& record : las_.header.records) {
      if (!is_after_points(record)) append_record(record, false);
    }
    if (compressor_) append_record(compressor_->record(), false);
    constexpr std::string_view kStartOfPoints = "\xdd\xcc";
    if (block_.minor_version == 0) output_.append(kStartOfPoints);
    block_.points_at = output_.size();
    if (compressor_) compressor_->start();
  }

  void write(std::span<const FieldView> fields, std::int64_t rows) override {
    std::vector<FieldView> part(fields.begin(), fields.end());
    for (std::int64_t first = 0; first < rows; first += las_.layout.block_rows()) {
      for (std::size_t i = 0; i < part.size(); ++i) part[i].values = fields[i].values.from(first);
      write_block(part, std::min(las_.layout.block_rows(), rows - first));
    }
  }

  void finish() override {
    if (compressor_) compressor_->finish();
    const std::uint64_t end_of_points = output_.size();
    for (const LasRecord& record : las_.header.records) {
      if (!is_after_points(record)) continue;
      if (kWaveformRecord(record)) block_.waveforms_at = output_.size();
      block_.extended_records_at = end_of_points;
      append_record(record, true);
    }
    if (block_.waveforms_at == 0) block_.global_encoding &= ~kHoldsWaveforms;
    if (!format_.is_wide) {
      output_.check_limit(block_.long_count, "points", "what this point format holds", 0xffffffff);
      block_.short_count = block_.long_count;
      std::copy_n(block_.long_counts_by_return.begin(), 5, block_.short_counts_by_return.begin());
    }
    for (int axis = 0; axis < 3 && all_.points > 0; ++axis) {
      const auto as_stored = [scale = block_.scale[axis],
                              offset = block_.offset[axis]](double value) {
        return std::rint((value - offset) / scale) * scale + offset;
      };
      block_.bounds[2 * axis] = as_stored(all_.max[axis]);
      block_.bounds[2 * axis + 1] = as_stored(all_.min[axis]);
    }
    output_.write_at(descriptors_at_, ranges_.descriptors());
    output_.write_at(0, format_las_block(block_));
  }

 private:
  /// Before version 1.4 only waveforms can follow the points.
  [[nodiscard]] bool is_after_points(const LasRecord& record) const {
    return record.extended && block_.minor_version >= (kWaveformRecord(record) ? 3 : 4);
  }

  void append_record(LasRecord record, bool extended) {
    record.extended = extended;
    output_.append(format_las_record(output_, record));
    if (kExtraBytesRecord(record)) descriptors_at_ = output_.size() - record.data.size();
    ++(extended ? block_.extended_record_count : block_.record_count);
  }

  [[nodiscard]] const Column& standard(std::string_view name) const {
    return *std::ranges::find(standard_.columns, name, &Column::name);
  }

  [[nodiscard]] bool is_given(const Column& column) const {
    return std::ranges::count(las_.layout.columns, column.name, &Column::name) > 0;
  }

  /// LAS holds only finite coordinates: a point without them is withheld, in the cloud's corner.
  void write_block(std::span<FieldView> fields, std::int64_t rows) {
    std::array<std::vector<double>, 3> axes;
    for (int axis = 0; axis < 3; ++axis) {
      axes[axis].resize(rows);
      load_values(fields[axis].values, axes[axis]);
      fields[axis].values = strided(Array::borrow(axes[axis].data(), {rows}));
    }
    std::vector<std::int64_t> holes;
    for (std::int64_t row = 0; row < rows; ++row) {
      if (std::ranges::all_of(axes, [row](const auto& axis) { return std::isfinite(axis[row]); }))
        continue;
      holes.push_back(row);
      for (int axis = 0; axis < 3; ++axis) {
        axes[axis][row] = all_.points > 0 ? all_.min[axis] : block_.offset[axis];
      }
    }
    encode_records(output_, las_.layout, fields, rows, [&](std::span<char> records) {
      for (const std::int64_t row : holes) set_bits(records, row, standard("withheld"), 1);
      count_returns(records, rows);
      const std::string_view bytes(records.data(), records.size());
      if (block_.minor_version >= 5) add_times(bytes);
      ranges_.add(bytes, las_.layout.size);
      compressor_ ? compressor_->append(bytes) : output_.append(bytes);
    });
  }

  void set_bits(std::span<char> records, std::int64_t row, const Column& column, int value) const {
    char& byte = records[row * las_.layout.size + column.offset];
    byte = static_cast<char>(byte | value << column.shift);
  }

  void add_times(std::string_view records) {
    for (std::size_t at = standard("gps_time").offset; at < records.size();
         at += las_.layout.size) {
      const auto time = value_at<double>(records, at);
      if (time == 0 || std::isnan(time)) continue;
      if (block_.latest_time == 0 || time > block_.latest_time) block_.latest_time = time;
      if (block_.earliest_time == 0 || time < block_.earliest_time) block_.earliest_time = time;
    }
  }

  /// Unless the fields say otherwise, a point is the first return of its pulse, and the last.
  void count_returns(std::span<char> records, std::int64_t rows) {
    const Column& number = standard("return_number");
    const Column& total = standard("number_of_returns");
    const bool has_number = is_given(number);
    const bool has_total = is_given(total);
    for (std::int64_t row = 0; row < rows; ++row) {
      if (!has_number) set_bits(records, row, number, 1);
      const int which = records[row * las_.layout.size + number.offset] & ((1 << number.bits) - 1);
      if (!has_total) set_bits(records, row, total, std::max(which, 1));
      if (which > 0) ++block_.long_counts_by_return[which - 1];
    }
    block_.long_count += rows;
  }

  Output& output_;
  LasPlan las_;
  RecordLayout standard_;
  LasFormat format_;
  LasBlock block_;
  ExtraBytesRanges ranges_;
  std::uint64_t descriptors_at_ = 0;
  PointSummary all_;
  std::optional<LazCompressor> compressor_;
};

}  // namespace

std::unique_ptr<Encoder> encode_las(const Plan& plan) { return std::make_unique<LasEncoder>(plan); }

}  // namespace voxlace::io
