#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "backends/portable/rows.h"
#include "backends/portable/sparse/entries.h"

namespace voxlace::portable {

/// out[i] = source[order[i]]
struct GatherIndices {
  IndexView source;
  const std::int32_t* order;
  IndexView out;

  VOXLACE_HD void operator()(std::int64_t i) const { out.set(i, source[order[i]]); }
};

struct ExtractDigits {
  const std::int64_t* keys;
  const std::int32_t* order;
  int shift;
  std::int64_t mask;
  std::int32_t* digits;

  VOXLACE_HD void operator()(std::int64_t i) const {
    digits[i] = static_cast<std::int32_t>(keys[order != nullptr ? order[i] : i] >> shift & mask);
  }
};

/// int32 positions by ascending int64 `keys`, from 0 to `largest`; ties are as in `order`, or by
/// position without one. Memory follows the count of keys, not their range.
template <class Executor>
Array sort_positions(const Context& ctx, const Array& keys, std::int64_t largest,
                     Array order = {}) {
  const auto bits_of = [](std::int64_t value) {
    return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(value)));
  };
  const std::int64_t count = keys.size();
  const int digit_bits = std::clamp(bits_of(count), 8, 22);
  const std::int64_t mask = (std::int64_t{1} << digit_bits) - 1;
  const Array digits = ctx.empty({count}, DType::int32);
  for (int shift = 0; shift == 0 || shift < bits_of(largest); shift += digit_bits) {
    Executor::for_each(ctx, count,
                       ExtractDigits{keys.data<std::int64_t>(), order.data<std::int32_t>(), shift,
                                     mask, digits.data<std::int32_t>()});
    const Array moves =
        Executor::group_entries(ctx, digits, std::min(mask, largest >> shift) + 1).entries;
    if (order.defined()) {
      Executor::for_each(
          ctx, count,
          GatherIndices{IndexView(order), moves.data<std::int32_t>(), IndexView(moves)});
    }
    order = moves;
  }
  return order;
}

/// Each entry's row and column in the block-diagonal matrix of all items, or in its transpose.
/// Padding gets the row after the last.
struct PlaceInBlocks {
  std::int64_t height;
  std::int64_t width;
  std::int64_t all_rows;
  bool is_transposed;
  std::int32_t* rows;
  IndexView cols;

  VOXLACE_HD void operator()(std::int64_t at, const Entry& entry) const {
    const std::int64_t row = entry.item * height + (is_transposed ? entry.col : entry.row);
    const std::int64_t col = entry.item * width + (is_transposed ? entry.row : entry.col);
    rows[at] = static_cast<std::int32_t>(entry.is_stored ? row : all_rows);
    cols.set(at, entry.is_stored ? col : 0);
  }
};

struct RankRowLengths {
  IndexView indptr;
  std::int64_t longest;
  std::int64_t* keys;

  VOXLACE_HD void operator()(std::int64_t row) const {
    const std::int64_t length = indptr[row + 1] - indptr[row];
    keys[row] = length < 0 || length > longest ? longest : longest - length;
  }
};

struct WriteRows {
  IndexView rows;

  VOXLACE_HD void operator()(std::int64_t at, const Entry& entry) const { rows.set(at, entry.row); }
};

}  // namespace voxlace::portable
