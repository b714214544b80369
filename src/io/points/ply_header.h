#pragma once

#include <algorithm>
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

  [[nodiscard]] bool is_list() const { return length_dtype.has_value(); }
};

struct PlyElement {
  std::string name;
  std::int64_t count = 0;
  std::vector<PlyProperty> properties{};

  [[nodiscard]] bool is_vertex() const { return lowered(name) == "vertex"; }
  [[nodiscard]] bool has_lists() const {
    return std::ranges::any_of(properties, &PlyProperty::is_list);
  }
};

enum class PlyEncoding : std::uint8_t { ascii, little_endian, big_endian };

struct PlyHeader {
  PlyEncoding encoding = PlyEncoding::ascii;
  /// Whole lines, each of which starts with "comment" or "obj_info".
  std::vector<std::string> comments{};
  /// Exactly one is the vertex.
  std::vector<PlyElement> elements{};

  [[nodiscard]] std::size_t vertex_index() const {
    return std::ranges::find_if(elements, &PlyElement::is_vertex) - elements.begin();
  }
};

/// Leaves `lines` on end_header.
[[nodiscard]] PlyHeader parse_ply_header(LineReader& lines);
[[nodiscard]] std::string format_ply_header(const PlyHeader& header);

/// The name that every reader knows, such as "uchar".
[[nodiscard]] std::string_view ply_name_of(DType dtype);

}  // namespace voxlace::io
