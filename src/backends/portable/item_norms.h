#pragma once

#include <cmath>
#include <cstdint>

#include "backends/portable/batch_items.h"
#include "backends/portable/norms.h"

// The steps of a group norm. Values are summed as their distances from their item's first row, so
// that a mean far from zero costs no accuracy.

namespace voxlace::portable {

template <class T>
struct ItemRows {
  ItemTrees trees;
  /// The row of each entry.
  const std::int32_t* rows;
  const T* feats;
  std::int64_t channels;

  [[nodiscard]] VOXLACE_HD const T* at(std::int64_t entry) const {
    return feats + rows[entry] * channels;
  }
};

/// The first level of the trees: 2 C sums for each run, of the distances and then of their squares.
template <class T>
struct SumDistances {
  ItemRows<T> items;
  double* sums;

  static constexpr int kWidth = 16 / sizeof(T);

  [[nodiscard]] std::uintptr_t addresses() const { return address_bits(items.feats, sums); }

  template <int Width>
  VOXLACE_HD void pack(std::int64_t slot, std::int64_t col) const {
    const ItemTrees::Span run = items.trees.run_below(slot, 0);
    if (run.count <= 0) return;
    double pivots[Width] = {};
    with_values<Width>(items.at(items.trees.starts[items.trees.item_of(slot, 1)]), col,
                       [&](int i, double value) { pivots[i] = value; });
    Pack<double, Width> distances{};
    Pack<double, Width> squares{};
    for (std::int64_t entry = run.begin; entry < run.begin + run.count; ++entry) {
      with_values<Width>(items.at(entry), col, [&](int i, double value) {
        distances.at[i] += value - pivots[i];
        squares.at[i] += (value - pivots[i]) * (value - pivots[i]);
      });
    }
    store(sums + 2 * slot * items.channels + col, distances);
    store(sums + (2 * slot + 1) * items.channels + col, squares);
  }
};

/// Joins the sums of each group's channels into (items, 3, C) moments, as norms.h has them.
template <class T, class Sum>
struct GroupMoments {
  ItemRows<T> items;
  const double* sums;
  std::int64_t width;
  double eps;
  Sum* moments;

  VOXLACE_HD void operator()(std::int64_t item, std::int64_t first, std::int64_t last) const {
    const ItemTrees::Span own = items.trees.span(item, 0);
    const std::int64_t channels = items.channels;
    const auto rows = static_cast<double>(own.count);
    for (std::int64_t col = first * width; own.count > 0 && col < last * width; col += width) {
      const T* pivots = items.at(own.begin) + col;
      const double* distances = sums + 2 * item * channels + col;
      const double pivot = static_cast<Accumulator<T>>(pivots[0]);
      const auto mean_of = [&](std::int64_t i) {
        return (static_cast<Accumulator<T>>(pivots[i]) - pivot) + distances[i] / rows;
      };
      double mean = 0;
      for (std::int64_t i = 0; i < width; ++i) mean += mean_of(i) / static_cast<double>(width);
      double variance = 0;
      for (std::int64_t i = 0; i < width; ++i) {
        const double within = (distances[channels + i] - distances[i] * distances[i] / rows) / rows;
        variance +=
            (within + (mean_of(i) - mean) * (mean_of(i) - mean)) / static_cast<double>(width);
      }
      const auto nearest = static_cast<Sum>(pivot + mean);
      for (Sum *out = moments + 3 * item * channels + col, *end = out + width; out < end; ++out) {
        out[0] = nearest;
        out[channels] = static_cast<Sum>((pivot - nearest) + mean);
        out[2 * channels] = static_cast<Sum>(1 / std::sqrt(variance + eps));
      }
    }
  }
};

/// `first` has the moments of item 0. A row that is in none of the `items` gets zeros.
template <class T, class Sum>
struct ApplyItemNorm {
  ApplyNorm<T, Sum> first;
  const std::int32_t* item_of;
  std::int64_t items;

  static constexpr int kWidth = 16 / sizeof(T);

  [[nodiscard]] std::uintptr_t addresses() const { return first.addresses(); }

  template <int Width>
  VOXLACE_HD void pack(std::int64_t row, std::int64_t col) const {
    const std::int64_t item = item_of[row];
    if (item < 0 || item >= items)
      return store_rounded<Width>(first.out + row * first.channels + col, [](int) { return 0.0F; });
    ApplyNorm<T, Sum> own = first;
    own.pivots += 3 * item * own.channels;
    own.offsets += 3 * item * own.channels;
    own.scales += 3 * item * own.channels;
    own.template pack<Width>(row, col);
  }
};

}  // namespace voxlace::portable
