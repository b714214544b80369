#pragma once

#include <string_view>

#include "voxlace/io.h"

namespace voxlace {

/// The metres in one unit of a cloud's coordinates: across, and along the axis that points up.
struct Units {
  double horizontal = 1;
  double vertical = horizontal;

  friend bool operator==(const Units&, const Units&) = default;
};

/// From a name such as "mm", "ft" or "us-ft", or a number of metres. After a comma may come another
/// for the vertical.
[[nodiscard]] Units units_named(std::string_view text);

/// What the file's WKT or GeoTIFF records say; metres if they say nothing. Refuses coordinates in
/// degrees, geocentric ones, and a system whose unit cannot be told.
[[nodiscard]] Units units_of(const io::LasHeader& header);

}  // namespace voxlace
