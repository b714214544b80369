#include "io/points/las_layout.h"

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

std::set<std::string> names_in(const RecordLayout& layout) {
  std::set<std::string> names{"X", "Y", "Z"};
  for (const Column& column : layout.columns) names.insert(column.name);
  return names;
}

}  // namespace voxlace::io
