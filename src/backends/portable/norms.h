#pragma once

#include <cmath>
#include <cstdint>

#include "backends/portable/lattice.h"
#include "core/arithmetic.h"

// A norm finds a mean and a scale, 1 / sqrt(variance + eps), for each row or for each channel, and
// then applies them. Variances are sums of centred squares, which do not cancel. A mean is kept
// as a pivot and an offset, since one number would round it by more than a small deviation allows.

namespace voxlace::portable {

template <class T, class Sum>
struct RowMoments {
  const T* feats;
  std::int64_t channels;
  bool centres;
  Sum eps;
  Sum* pivots;
  Sum* offsets;
  Sum* scales;

  VOXLACE_HD void operator()(std::int64_t row) const {
    const T* values = feats + row * channels;
    const Sum pivot = centres && channels > 0 ? static_cast<Accumulator<T>>(values[0]) : 0;
    Sum offset = 0;
    for (std::int64_t col = 0; centres && col < channels; ++col)
      offset += static_cast<Accumulator<T>>(values[col]) - pivot;
    offset /= static_cast<Sum>(channels);
    Sum squares = 0;
    for (std::int64_t col = 0; col < channels; ++col) {
      const Sum centred = static_cast<Accumulator<T>>(values[col]) - pivot - offset;
      squares += centred * centred;
    }
    pivots[row] = pivot;
    offsets[row] = offset;
    scales[row] = 1 / std::sqrt(squares / static_cast<Sum>(channels) + eps);
  }
};

/// Channels are summed in blocks of this many rows, so that no sum depends on the thread count.
inline constexpr std::int64_t kNormBlockRows = 256;

/// Sums the real rows of each block or, given `means`, their centred squares.
template <class T>
struct BlockSums {
  const T* feats;
  std::int64_t channels;
  ActiveRows active;
  const double* means;
  double* sums;

  VOXLACE_HD void operator()(std::int64_t block, std::int64_t first, std::int64_t last) const {
    const std::int64_t real = active.count({});
    const std::int64_t begin = block * kNormBlockRows;
    const std::int64_t end = begin + kNormBlockRows < real ? begin + kNormBlockRows : real;
    for (std::int64_t col = first; col < last; ++col) {
      const double mean = means != nullptr ? means[col] : 0;
      double sum = 0;
      for (std::int64_t row = begin; row < end; ++row) {
        const double value = static_cast<Accumulator<T>>(feats[row * channels + col]) - mean;
        sum += means != nullptr ? value * value : value;
      }
      sums[block * channels + col] = sum;
    }
  }
};

struct AverageBlocks {
  const double* sums;
  std::int64_t blocks;
  std::int64_t channels;
  ActiveRows active;
  double* averages;

  VOXLACE_HD void operator()(std::int64_t col) const {
    double sum = 0;
    for (std::int64_t block = 0; block < blocks; ++block) sum += sums[block * channels + col];
    const std::int64_t real = active.count({});
    averages[col] = real > 0 ? sum / static_cast<double>(real) : 0;
  }
};

/// What the caller gave, or else what was measured.
template <class Given, class Sum>
struct ChannelMoments {
  const Given* given_means;
  const Given* given_variances;
  const double* own_means;
  const double* own_variances;
  double eps;
  Sum* pivots;
  Sum* offsets;
  Sum* scales;

  VOXLACE_HD void operator()(std::int64_t col) const {
    const double variance = given_variances != nullptr ? given_variances[col] : own_variances[col];
    const double mean = given_means != nullptr ? given_means[col] : own_means[col];
    pivots[col] = static_cast<Sum>(mean);
    offsets[col] = static_cast<Sum>(mean - pivots[col]);
    scales[col] = static_cast<Sum>(1 / std::sqrt(variance + eps));
  }
};

template <class T, class Sum>
struct ApplyNorm {
  const T* feats;
  std::int64_t channels;
  bool by_row;
  const Sum* pivots;
  const Sum* offsets;
  const Sum* scales;
  const Accumulator<T>* weight;
  const Accumulator<T>* bias;
  T* out;

  VOXLACE_HD void operator()(std::int64_t row, std::int64_t first, std::int64_t last) const {
    for (std::int64_t col = first; col < last; ++col) {
      const std::int64_t moment = by_row ? row : col;
      Sum value = feats[row * channels + col];
      value = (value - pivots[moment] - offsets[moment]) * scales[moment];
      if (weight != nullptr) value *= weight[col];
      if (bias != nullptr) value += bias[col];
      out[row * channels + col] = rounded<T>(value);
    }
  }
};

}  // namespace voxlace::portable
