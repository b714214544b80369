#pragma once

#include <cstdint>

#include "backends/portable/features.h"
#include "core/arithmetic.h"
#include "voxlace/pooling.h"

// A batch item is reduced as a tree: its rows in runs, the runs' results in runs again, and so on.
// The tree depends on that item's row count alone, and one large item is as parallel as many.

namespace voxlace::portable {

inline constexpr std::int64_t kRunLength = 32;

/// Where each item's entries lie on each level of the trees. Above the rows, a level has a spare
/// slot for each item, which lets an item's place follow from its place on the level below.
struct ItemTrees {
  struct Span {
    std::int64_t begin;
    std::int64_t count;
  };

  /// Of the rows, grouped by item.
  const std::int32_t* starts;
  std::int64_t items;

  [[nodiscard]] VOXLACE_HD Span span(std::int64_t item, int level) const {
    Span at{starts[item], starts[item + 1] - starts[item]};
    for (; level > 0; --level) at = {at.begin / kRunLength + item, ceil_div(at.count, kRunLength)};
    return at;
  }

  /// The item that has `slot` on `level`.
  [[nodiscard]] VOXLACE_HD std::int64_t item_of(std::int64_t slot, int level) const {
    std::int64_t item = 0;
    for (std::int64_t end = items; end - item > 1;) {
      const std::int64_t middle = (item + end) / 2;
      (span(middle, level).begin <= slot ? item : end) = middle;
    }
    return item;
  }

  /// The run on `level` whose result belongs in `slot` of the next; none for a spare slot.
  [[nodiscard]] VOXLACE_HD Span run_below(std::int64_t slot, int level) const {
    const std::int64_t item = item_of(slot, level + 1);
    const Span below = span(item, level);
    const std::int64_t skipped = (slot - span(item, level + 1).begin) * kRunLength;
    const std::int64_t left = below.count - skipped;
    return {below.begin + skipped, left < kRunLength ? left : kRunLength};
  }
};

/// Reduces one level into the next, or the last one into a row for each item.
template <class In, class Out, class Sum>
struct ReduceRuns {
  ItemTrees trees;
  int level;
  bool is_last;
  PoolMode mode;
  /// On level 0, the row of each entry.
  const std::int32_t* rows;
  const In* values;
  const std::int32_t* winners;
  Out* out;
  std::int32_t* out_winners;
  std::int64_t channels;

  static constexpr int kWidth = 16 / sizeof(In);

  [[nodiscard]] std::uintptr_t addresses() const { return address_bits(values); }

  [[nodiscard]] VOXLACE_HD ItemTrees::Span run_of(std::int64_t slot) const {
    return is_last ? trees.span(slot, level) : trees.run_below(slot, level);
  }

  template <int Width>
  VOXLACE_HD void pack(std::int64_t slot, std::int64_t col) const {
    if (const ItemTrees::Span run = run_of(slot); run.count > 0 || is_last)
      reduce<Width>(slot, run, col);
  }

  VOXLACE_HD void operator()(std::int64_t slot, std::int64_t first, std::int64_t last) const {
    const ItemTrees::Span run = run_of(slot);
    if (run.count <= 0 && !is_last) return;
    for (; last - first >= 16; first += 16) reduce<16>(slot, run, first);
    for (; first < last; ++first) reduce<1>(slot, run, first);
  }

  template <int Width>
  VOXLACE_HD void reduce(std::int64_t slot, ItemTrees::Span run, std::int64_t col) const {
    Sum results[Width] = {};
    const auto row_of = [&](std::int64_t i) -> std::int64_t {
      return level == 0 ? rows[run.begin + i] : run.begin + i;
    };
    // A GPU has few threads here, so each asks for several rows before it waits for one.
    const auto for_each_row = [&](const auto& take) {
      constexpr int kAhead = 8;
      for (std::int32_t first = 0; first < run.count; first += kAhead) {
        Pack<In, Width> ahead[kAhead];
        VOXLACE_UNROLL
        for (int j = 0; j < kAhead; ++j) {
          const std::int64_t row = row_of(first + j < run.count ? first + j : first);
          ahead[j] = load<Width>(values + row * channels + col);
        }
        VOXLACE_UNROLL
        for (int j = 0; j < kAhead; ++j) {
          if (first + j < run.count) take(first + j, ahead[j]);
        }
      }
    };
    if (mode == PoolMode::max) {
      std::int32_t best[Width] = {};
      for_each_row([&](std::int32_t i, const Pack<In, Width>& row) {
        for (int c = 0; c < Width; ++c) {
          const bool wins = beats<Sum>(row.at[c], results[c]) || i == 0;
          results[c] = wins ? row.at[c] : results[c];
          best[c] = wins ? i : best[c];
        }
      });
      for (int c = 0; c < Width; ++c) {
        const auto row = static_cast<std::int32_t>(run.count > 0 ? row_of(best[c]) : -1);
        out_winners[slot * channels + col + c] =
            level > 0 && row >= 0 ? winners[row * channels + col + c] : row;
      }
    } else {
      for_each_row([&](std::int32_t /*i*/, const Pack<In, Width>& row) {
        for (int c = 0; c < Width; ++c) results[c] += row.at[c];
      });
    }
    if (mode == PoolMode::avg && is_last && run.count > 0) {
      for (Sum& result : results) result /= static_cast<Sum>(trees.span(slot, 0).count);
    }
    for (int c = 0; c < Width; ++c) out[slot * channels + col + c] = rounded<Out>(results[c]);
  }
};

/// Each of `pieces` outputs is the highest batch index among every `pieces`-th row.
struct HighestItem {
  const std::int32_t* coords;
  std::int64_t rows;
  std::int64_t width;
  std::int64_t pieces;
  std::int32_t* highest;

  VOXLACE_HD void operator()(std::int64_t piece) const {
    std::int32_t item = -1;
    for (std::int64_t row = piece; row < rows; row += pieces) {
      item = coords[row * width] > item ? coords[row * width] : item;
    }
    highest[piece] = item;
  }
};

template <class T>
struct Broadcast {
  const std::int32_t* coords;
  std::int64_t width;
  const T* values;
  std::int64_t items;
  BroadcastMode mode;
  const T* feats;
  T* out;
  std::int64_t channels;

  static constexpr int kWidth = 16 / sizeof(T);

  [[nodiscard]] std::uintptr_t addresses() const { return address_bits(values, feats, out); }

  template <int Width>
  VOXLACE_HD void pack(std::int64_t row, std::int64_t col) const {
    using Real = Accumulator<T>;
    const std::int64_t item = coords[row * width];
    Real results[Width] = {};
    if (item >= 0 && item < items)
      with_values<Width>(values, item * channels + col, [&](int i, Real x) { results[i] = x; });
    if (item >= 0 && mode != BroadcastMode::copy) {
      with_values<Width>(feats, row * channels + col, [&](int i, Real x) {
        results[i] = mode == BroadcastMode::add ? results[i] + x : results[i] * x;
      });
    }
    store_rounded<Width>(out + row * channels + col, [&](int i) { return results[i]; });
  }
};

}  // namespace voxlace::portable
