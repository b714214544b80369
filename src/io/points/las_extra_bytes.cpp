#include "io/points/las_extra_bytes.h"

#include <cmath>
#include <utility>

#include "io/points/las_header.h"

namespace voxlace::io {
namespace {

using enum DType;

// A descriptor of extra bytes. Types 1 to 10 are one value, 11 to 20 two, and 21 to 30 three. Type
// 0 is plain bytes, whose number stands in place of the options.
constexpr std::size_t kDescriptorBytes = 192;
constexpr std::size_t kTypeAt = 2;
constexpr std::size_t kOptionsAt = 3;
constexpr std::size_t kNameAt = 4;
constexpr std::size_t kNameBytes = 32;
constexpr std::size_t kNoDataAt = 40;
constexpr std::size_t kMinAt = 64;
constexpr std::size_t kMaxAt = 88;
constexpr std::size_t kScalesAt = 112;
constexpr std::size_t kOffsetsAt = 136;
constexpr int kHasNoData = 1 << 0;
constexpr int kHasMin = 1 << 1;
constexpr int kHasMax = 1 << 2;
constexpr int kHasScale = 1 << 3;
constexpr int kHasOffset = 1 << 4;
constexpr DType kExtraTypes[] = {uint8, int8,   uint16, int16,   uint32,
                                 int32, uint64, int64,  float32, float64};

/// The type in which a descriptor holds a T.
template <class T>
using Upcast =
    std::conditional_t<std::is_floating_point_v<T>, double,
                       std::conditional_t<std::is_signed_v<T>, std::int64_t, std::uint64_t>>;

template <class Visitor>
void visit_stored(DType dtype, const Visitor& visitor) {
  is_float(dtype) ? visit_among<float, double>(dtype, visitor) : visit_integer(dtype, visitor);
}

bool has_option(std::string_view descriptor, int option) {
  return descriptor[kTypeAt] != 0 && (descriptor[kOptionsAt] & option) != 0;
}

/// None if the attribute's type does not hold the value.
std::optional<std::uint64_t> no_data_of(std::string_view descriptor, std::size_t index,
                                        DType stored) {
  if (!has_option(descriptor, kHasNoData)) return {};
  std::optional<std::uint64_t> bits;
  visit_stored(stored, [&]<class T>() {
    const auto wide = value_at<Upcast<T>>(descriptor, kNoDataAt + 8 * index);
    const auto value = static_cast<T>(wide);
    if (is_float(stored) || value == wide) std::memcpy(&bits.emplace(0), &value, sizeof value);
  });
  return bits;
}

RecordLayout columns_of(std::string_view descriptor, std::set<std::string>& taken) {
  const int type = value_at<std::uint8_t>(descriptor, kTypeAt);
  const int options = value_at<std::uint8_t>(descriptor, kOptionsAt);
  std::string name = as_utf8(unpadded(descriptor.substr(kNameAt, kNameBytes)));
  if (name.empty()) name = "extra";
  RecordLayout layout;
  const int count = type == 0 ? options : 1 + (type - 1) / 10;
  for (int i = 0; i < count; ++i) {
    Column& column = layout.add(claim_name(count == 1 ? name : value_name(name, i), taken),
                                type == 0 ? uint8 : kExtraTypes[(type - 1) % 10]);
    const Column::Scaling scaling{
        has_option(descriptor, kHasScale) ? value_at<double>(descriptor, kScalesAt + 8 * i) : 1,
        has_option(descriptor, kHasOffset) ? value_at<double>(descriptor, kOffsetsAt + 8 * i) : 0};
    const bool is_usable = std::isnormal(scaling.scale) && std::isfinite(scaling.offset);
    if (is_usable && (scaling.scale != 1 || scaling.offset != 0)) column.scaling = scaling;
    // As float64, a 64-bit id or time would lose digits.
    if (is_float(column.dtype()) || size_of(column.stored) < 8) {
      column.no_data = no_data_of(descriptor, i, column.stored);
    }
  }
  return layout;
}

}  // namespace

std::vector<ExtraBytes> described_extra_bytes(const LasHeader& header,
                                              std::set<std::string>& taken) {
  constexpr int kLastType = 30;
  std::vector<ExtraBytes> attributes;
  for (const LasRecord& record : header.records) {
    if (!kExtraBytesRecord(record)) continue;
    for (std::size_t at = 0; at + kDescriptorBytes <= record.data.size(); at += kDescriptorBytes) {
      const std::string descriptor = record.data.substr(at, kDescriptorBytes);
      if (value_at<std::uint8_t>(descriptor, kTypeAt) > kLastType || taken.size() > kMaxFields) {
        return attributes;
      }
      attributes.push_back({descriptor, columns_of(descriptor, taken)});
    }
  }
  return attributes;
}

ExtraBytes new_extra_bytes(const std::string& name, DType dtype, std::set<std::string>& taken) {
  constexpr std::size_t kRoomForNumber = 8;
  std::string word = as_word(name).substr(0, kNameBytes);
  if (taken.contains(word)) word = word.substr(0, kNameBytes - kRoomForNumber);
  word = claim_name(word, taken);

  ExtraBytes attribute{std::string(kDescriptorBytes, '\0'), {}};
  const DType stored = attribute.layout.add(word, accumulator_of(dtype)).stored;
  attribute.descriptor[kTypeAt] =
      static_cast<char>(std::ranges::find(kExtraTypes, stored) - kExtraTypes + 1);
  word.copy(&attribute.descriptor[kNameAt], kNameBytes);
  return attribute;
}

ExtraBytesRanges::ExtraBytesRanges(const LasHeader& header, std::size_t offset) {
  std::set<std::string> names;
  for (const auto& [descriptor, layout] : described_extra_bytes(header, names)) {
    for (std::size_t i = 0; i < layout.columns.size(); ++i) {
      if (!has_option(descriptor, kHasMin | kHasMax)) break;
      Column column = layout.columns[i];
      column.offset += offset;
      column.no_data = no_data_of(descriptor, i, column.stored);
      ranges_.push_back({column, descriptors_.size(), i});
    }
    descriptors_ += descriptor;
    offset += layout.size;
  }
}

void ExtraBytesRanges::add(std::string_view records, std::size_t record_size) {
  for (Range& range : ranges_) {
    const Column& column = range.column;
    visit_stored(column.stored, [&]<class T>() {
      auto least = std::bit_cast<Upcast<T>>(range.least);
      auto greatest = std::bit_cast<Upcast<T>>(range.greatest);
      for (std::size_t at = column.offset; at < records.size(); at += record_size) {
        const Upcast<T> value{value_at<T>(records, at)};
        if (std::isnan(value) ||
            (column.no_data && std::memcmp(&records[at], &*column.no_data, sizeof(T)) == 0)) {
          continue;
        }
        const bool is_first = std::exchange(range.is_empty, false);
        if (is_first || value < least) least = value;
        if (is_first || value > greatest) greatest = value;
      }
      range.least = std::bit_cast<std::uint64_t>(least);
      range.greatest = std::bit_cast<std::uint64_t>(greatest);
    });
  }
}

std::string ExtraBytesRanges::descriptors() const {
  std::string all = descriptors_;
  for (const Range& range : ranges_) {
    const auto put = [&](int option, std::size_t at, std::uint64_t bits) {
      if (!has_option(std::string_view(all).substr(range.descriptor_at), option)) return;
      std::memcpy(&all[range.descriptor_at + at + 8 * range.index], &bits, sizeof bits);
    };
    put(kHasMin, kMinAt, range.least);
    put(kHasMax, kMaxAt, range.greatest);
  }
  return all;
}

}  // namespace voxlace::io
