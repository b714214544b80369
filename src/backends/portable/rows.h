#pragma once

#include <cstdint>

#include "backends/portable/features.h"
#include "core/arithmetic.h"
#include "voxlace/rows.h"

namespace voxlace::portable {

/// Positions in an index array: those that hold g are entries[starts[g]] to before
/// entries[starts[g + 1]], ascending. Both are int32.
struct Groups {
  Array starts;
  Array entries;
};

template <class T, class Sum>
struct GatherRows {
  const std::int32_t* index;
  const Accumulator<T>* weights;
  std::int64_t reads;
  std::int64_t source_rows;
  const T* values;
  T* out;
  std::int64_t channels;

  static constexpr int kWidth = 16 / sizeof(T);

  [[nodiscard]] std::uintptr_t addresses() const { return address_bits(values, out); }

  template <int Width>
  VOXLACE_HD void pack(std::int64_t row, std::int64_t col) const {
    Sum sums[Width] = {};
    for (std::int64_t entry = row * reads; entry < (row + 1) * reads; ++entry)
      add_entry(entry, col, sums);
    store_rounded<Width>(out + row * channels + col, [&](int i) { return sums[i]; });
  }

  template <int Width>
  VOXLACE_HD void add_entry(std::int64_t entry, std::int64_t col, Sum (&sums)[Width]) const {
    if (index[entry] < 0 || index[entry] >= source_rows) return;
    const Sum weight = weights != nullptr ? weights[entry] : 1;
    with_values<Width>(values, index[entry] * channels + col,
                       [&](int i, Sum value) { sums[i] += weight * value; });
  }
};

template <class T, class Sum>
struct ReduceRows {
  const std::int32_t* starts;
  const std::int32_t* entries;
  const Accumulator<T>* weights;
  std::int32_t reads;
  Reduction reduction;
  const T* values;
  T* out;
  std::int32_t* winners;
  std::int64_t channels;

  static constexpr int kWidth = 16 / sizeof(T);

  [[nodiscard]] std::uintptr_t addresses() const { return address_bits(values, out, winners); }

  template <int Width>
  VOXLACE_HD void pack(std::int64_t group, std::int64_t col) const {
    const std::int32_t begin = starts[group];
    const std::int32_t end = starts[group + 1];
    Sum results[Width] = {};
    Pack<std::int32_t, Width> best;
    for (std::int32_t& winner : best.at) winner = -1;
    for (std::int32_t place = begin; place < end; ++place) {
      const std::int32_t entry = entries[place];
      const std::int32_t row = reads == 1 ? entry : entry / reads;
      const Sum weight = weights != nullptr ? weights[entry] : 1;
      with_values<Width>(values, row * channels + col, [&](int i, Sum value) {
        if (winners == nullptr) {
          results[i] += weight * value;
        } else if (place == begin || (reduction == Reduction::max && beats(value, results[i]))) {
          results[i] = value;
          best.at[i] = row;
        }
      });
    }
    const bool divides = reduction == Reduction::mean && end > begin;
    store_rounded<Width>(out + group * channels + col, [&](int i) {
      return divides ? results[i] / static_cast<Sum>(end - begin) : results[i];
    });
    if (winners != nullptr) store(winners + group * channels + col, best);
  }
};

}  // namespace voxlace::portable
