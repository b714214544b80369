#pragma once

#include "io/points/records.h"

namespace voxlace::io {

/// What a point format has, beyond the fields that all share.
struct LasFormat {
  /// Formats from 6 on have wider classes and return numbers.
  bool is_wide;
  bool has_time;
  bool has_colour;
  bool has_infrared;
  bool has_waveform;
};

/// Both throw unless the format is from 0 to 10. The layout starts with x, y and z, unscaled.
[[nodiscard]] LasFormat las_format(const Origin& origin, int point_format);
[[nodiscard]] RecordLayout standard_layout(const Origin& origin, int point_format);

/// `standard_layout` with the header's scales.
[[nodiscard]] RecordLayout scaled_layout(const Origin& origin, const LasHeader& header);

/// The names of the layout's columns, and X, Y and Z.
[[nodiscard]] std::set<std::string> names_in(const RecordLayout& layout);

}  // namespace voxlace::io
