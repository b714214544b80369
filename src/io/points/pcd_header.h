#pragma once

#include "io/lines.h"
#include "io/points/records.h"

namespace voxlace::io {

struct PcdField {
  /// "_" is padding.
  std::string name;
  DType dtype = DType::float32;
  /// Values for each point.
  std::int64_t count = 1;
};

struct PcdPreamble {
  std::vector<PcdField> fields;
  std::int64_t points = 0;
  PcdHeader header;
  Encoding encoding = Encoding::text;
};

/// Leaves `lines` on the DATA line.
[[nodiscard]] PcdPreamble parse_pcd_header(LineReader& lines);
[[nodiscard]] std::string format_pcd_header(const PcdPreamble& preamble);

}  // namespace voxlace::io
