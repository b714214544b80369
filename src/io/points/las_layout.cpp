#include "io/points/las_layout.h"

#include <cmath>

#include "io/points/las_header.h"

namespace voxlace::io {
namespace {

using enum DType;

struct BitField {
  const char* name;
  int bits = 1;
};

void add_byte(RecordLayout& layout, std::initializer_list<BitField> fields) {
  int shift = 0;
  for (const auto& [name, bits] : fields) {
    layout.columns.push_back({name, uint8, layout.size, false, bits, shift});
    shift += bits;
  }
  ++layout.size;
}

void add_narrow_fields(RecordLayout& layout) {
  add_byte(layout, {{"return_number", 3},
                    {"number_of_returns", 3},
                    {"scan_direction_flag"},
                    {"edge_of_flight_line"}});
  add_byte(layout, {{"classification", 5}, {"synthetic"}, {"key_point"}, {"withheld"}});
  layout.add("scan_angle_rank", int8);
  layout.add("user_data", uint8);
}

void add_wide_fields(RecordLayout& layout) {
  add_byte(layout, {{"return_number", 4}, {"number_of_returns", 4}});
  add_byte(layout, {{"synthetic"},
                    {"key_point"},
                    {"withheld"},
                    {"overlap"},
                    {"scanner_channel", 2},
                    {"scan_direction_flag"},
                    {"edge_of_flight_line"}});
  layout.add("classification", uint8);
  layout.add("user_data", uint8);
  layout.add("scan_angle", int16);
}

// A descriptor of extra bytes. Types 1 to 10 are one value, 11 to 20 two, and 21 to 30 three. Type
// 0 is plain bytes, whose number stands in place of the options.
constexpr std::size_t kDescriptorBytes = 192;
constexpr std::size_t kTypeAt = 2;
constexpr std::size_t kOptionsAt = 3;
constexpr std::size_t kNameAt = 4;
constexpr std::size_t kNameBytes = 32;
constexpr std::size_t kScalesAt = 112;
constexpr std::size_t kOffsetsAt = 136;
constexpr int kHasScale = 1 << 3;
constexpr int kHasOffset = 1 << 4;
constexpr DType kExtraTypes[] = {uint8, int8,   uint16, int16,   uint32,
                                 int32, uint64, int64,  float32, float64};

RecordLayout columns_of(std::string_view descriptor, std::set<std::string>& taken) {
  const int type = value_at<std::uint8_t>(descriptor, kTypeAt);
  const int options = value_at<std::uint8_t>(descriptor, kOptionsAt);
  std::string name = as_utf8(unpadded(descriptor.substr(kNameAt, kNameBytes)));
  if (name.empty()) name = "extra";
  RecordLayout layout;
  const int count = type == 0 ? options : 1 + (type - 1) / 10;
  for (int i = 0; i < count; ++i) {
    Column& column =
        layout.add(claim_name(count == 1 ? name : name + '_' + std::to_string(i), taken),
                   type == 0 ? uint8 : kExtraTypes[(type - 1) % 10]);
    if (type == 0) continue;
    const Column::Scaling scaling{
        (options & kHasScale) != 0 ? value_at<double>(descriptor, kScalesAt + 8 * i) : 1,
        (options & kHasOffset) != 0 ? value_at<double>(descriptor, kOffsetsAt + 8 * i) : 0};
    const bool is_usable = std::isnormal(scaling.scale) && std::isfinite(scaling.offset);
    if (is_usable && (scaling.scale != 1 || scaling.offset != 0)) column.scaling = scaling;
  }
  return layout;
}

}  // namespace

LasFormat las_format(const Origin& origin, int point_format) {
  const int f = point_format;
  if (f < 0 || f > 10) origin.refuse("point format ", f, " is not one of LAS's, 0 to 10");
  return {.is_wide = f >= 6,
          .has_time = f != 0 && f != 2,
          .has_colour = f == 2 || f == 3 || f == 5 || f == 7 || f == 8 || f == 10,
          .has_infrared = f == 8 || f == 10,
          .has_waveform = f == 4 || f == 5 || f >= 9};
}

RecordLayout standard_layout(const Origin& origin, int point_format) {
  const LasFormat format = las_format(origin, point_format);
  RecordLayout layout;
  for (const char* const axis : {"x", "y", "z"}) layout.add(axis, int32);
  layout.add("intensity", uint16);
  format.is_wide ? add_wide_fields(layout) : add_narrow_fields(layout);
  layout.add("point_source_id", uint16);
  if (format.has_time) layout.add("gps_time", float64);
  if (format.has_colour) {
    for (const char* const name : {"red", "green", "blue"}) layout.add(name, uint16);
  }
  if (format.has_infrared) layout.add("nir", uint16);
  if (format.has_waveform) {
    layout.add("wavepacket_index", uint8);
    layout.add("wavepacket_offset", uint64);
    layout.add("wavepacket_size", uint32);
    for (const char* const name : {"return_point_wave_location", "x_t", "y_t", "z_t"}) {
      layout.add(name, float32);
    }
  }
  return layout;
}

RecordLayout scaled_layout(const Origin& origin, const LasHeader& header) {
  RecordLayout layout = standard_layout(origin, header.point_format);
  for (int axis = 0; axis < 3; ++axis) {
    layout.columns[axis].scaling = {header.scale[axis], header.offset[axis]};
  }
  return layout;
}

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

std::set<std::string> names_in(const RecordLayout& layout) {
  std::set<std::string> names{"X", "Y", "Z"};
  for (const Column& column : layout.columns) names.insert(column.name);
  return names;
}

}  // namespace voxlace::io
