#pragma once

#include <cstdint>

#include "backends/cpu/narrow_floats.h"
#include "backends/portable/epilogue.h"
#include "backends/portable/features.h"
#include "backends/portable/norms.h"

namespace voxlace::cpu {

/// Each takes the rows from `first` to before `last`, which have at least kFewestChannels.
template <class T>
struct NormMicrokernels {
  template <class Kernel>
  using Loop = void (*)(Kernel kernel, std::int64_t first, std::int64_t last);

  Loop<portable::NormalizeRow<T, float>> normalize_rows;
  Loop<portable::ApplyNorm<T, float>> normalize_channels;
  Loop<portable::ApplyEpilogue<T>> apply_epilogue;
  Loop<portable::Softmax<T, float>> softmax;
};

/// For this processor.
template <class T>
[[nodiscard]] NormMicrokernels<T> norm_microkernels();

/// The rows of the entries from `begin` to before `end`, which are at least one.
struct RowBlock {
  /// The row of each entry, if it is not the entry's own number.
  const std::int32_t* rows;
  std::int64_t begin;
  std::int64_t end;
  /// (2, C): the sums of each value's distance from the block's first row, and of its square.
  double* sums = nullptr;

  [[nodiscard]] std::int64_t row(std::int64_t entry) const {
    return rows != nullptr ? rows[entry] : entry;
  }
};

/// Writes `block.sums`, for packed features of any float type and width.
void sum_distances(const Array& feats, const RowBlock& block);

}  // namespace voxlace::cpu
