#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "io/lines.h"

namespace voxlace::io {

struct PlyProperty {
  std::string name;
  DType dtype = DType::float32;
  /// For a list, the type of the length that comes before its items.
  std::optional<DType> length_dtype{};
};

struct PlyElement {
  std::string name;
  std::int64_t count = 0;
  std::vector<PlyProperty> properties{};
};

enum class PlyEncoding : std::uint8_t { ascii, little_endian, big_endian };

struct PlyHeader {
  PlyEncoding encoding = PlyEncoding::ascii;
  std::vector<PlyElement> elements;
};

/// Leaves `lines` on end_header.
[[nodiscard]] PlyHeader parse_ply_header(LineReader& lines);

/// The name that every reader knows, such as "uchar".
[[nodiscard]] std::string_view ply_name_of(DType dtype);

}  // namespace voxlace::io
