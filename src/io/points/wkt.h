#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace voxlace::io {

inline constexpr double kFoot = 0.3048;
inline constexpr double kSurveyFoot = 1200.0 / 3937;

/// What a record says of a file's coordinate system.
struct CoordinateSystem {
  enum class Kind : std::uint8_t { planar, geographic, geocentric };

  Kind kind = Kind::planar;
  /// Metres in a unit.
  std::optional<double> horizontal{};
  std::optional<double> vertical{};
};

/// Reads well-known text of version 1 or 2, as far as it is well formed.
[[nodiscard]] CoordinateSystem parse_wkt(std::string_view text);

/// Whether the name of a unit or a system speaks of feet, as in "Foot_US" or "Texas North (ftUS)".
[[nodiscard]] bool names_feet(std::string_view name);

}  // namespace voxlace::io
