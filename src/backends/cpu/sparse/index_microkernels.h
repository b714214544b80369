#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <span>

namespace voxlace::cpu {

/// The least and the greatest of some indices. With none, `least` is the greater.
struct IndexBounds {
  std::int32_t least = std::numeric_limits<std::int32_t>::max();
  std::int32_t greatest = std::numeric_limits<std::int32_t>::min();

  void include(IndexBounds other) {
    least = std::min(least, other.least);
    greatest = std::max(greatest, other.greatest);
  }
};

[[nodiscard]] IndexBounds bounds_of(std::span<const std::int32_t> indices);

/// Some rows of a CSR, whose distinct columns are to be listed in ascending order, row after row.
struct RowsToMerge {
  /// With one more for the end of the last row.
  std::span<const std::int32_t> starts;
  /// Of the whole matrix, as `slots` are.
  std::span<const std::int32_t> cols;
  std::int32_t* distinct;
  /// Where each row ends in `distinct`, and where each entry went in it.
  std::int32_t* ends;
  std::int32_t* slots;
};

/// Returns the length of the list.
std::int32_t merge_rows(const RowsToMerge& rows);

}  // namespace voxlace::cpu
