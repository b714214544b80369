#pragma once

#include <cstdint>

#include "voxlace/half.h"

namespace voxlace::portable {

/// Calls `visit(row, first column, last column)` for the flat positions from `first` to `last`.
template <class Visit>
VOXLACE_HD void for_spans(std::int64_t first, std::int64_t last, std::int64_t cols,
                          const Visit& visit) {
  std::int64_t row = static_cast<std::uint32_t>(first) / static_cast<std::uint32_t>(cols);
  for (std::int64_t begin = first - row * cols; row * cols < last; ++row, begin = 0) {
    const std::int64_t left = last - row * cols;
    visit(row, begin, left < cols ? left : cols);
  }
}

/// Spans of this many columns are worth a loop that compiles to vectors.
inline constexpr std::int64_t kWideSpan = 8;

}  // namespace voxlace::portable
