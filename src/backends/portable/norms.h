#pragma once

#include <cmath>
#include <cstdint>

#include "backends/portable/lattice.h"
#include "backends/portable/packs.h"
#include "core/arithmetic.h"

// A norm finds a mean and a scale, 1 / sqrt(variance + eps), for each row or for each channel, and
// then applies them. Variances are sums of centred squares, which do not cancel. A mean is kept
// as a pivot and an offset, since one number would round it by more than a small deviation allows.

namespace voxlace::portable {

/// A layer norm or, unless it `centres`, an RMS norm. `weight` and `bias` may be null.
template <class T, class Sum>
struct NormalizeRow {
  const T* feats;
  std::int64_t channels;
  bool centres;
  Sum eps;
  const Accumulator<T>* weight;
  const Accumulator<T>* bias;
  T* out;

  template <class Team>
  VOXLACE_HD void operator()(std::int64_t row, const Team& team) const {
    const T* values = feats + row * channels;
    const auto mean_of = [&](const auto& term) {
      Sum sum = 0;
      team.read(values, channels, [&](std::int64_t, Sum value) { sum += term(value); });
      return team.gather(sum, [](Sum a, Sum b) { return a + b; }) / static_cast<Sum>(channels);
    };
    const Sum pivot = centres && channels > 0 ? static_cast<Accumulator<T>>(values[0]) : 0;
    const Sum offset = centres ? mean_of([&](Sum value) { return value - pivot; }) : 0;
    const auto centred = [&](Sum value) { return value - pivot - offset; };
    const Sum scale =
        1 / std::sqrt(mean_of([&](Sum value) { return centred(value) * centred(value); }) + eps);
    team.map(values, channels, out + row * channels, [&](std::int64_t col, Sum value) {
      value = centred(value) * scale;
      if (weight != nullptr) value *= weight[col];
      return bias != nullptr ? value + bias[col] : value;
    });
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
  const Sum* pivots;
  const Sum* offsets;
  const Sum* scales;
  const Accumulator<T>* weight;
  const Accumulator<T>* bias;
  T* out;

  static constexpr int kWidth = 16 / sizeof(T);

  [[nodiscard]] std::uintptr_t addresses() const {
    return address_bits(feats, pivots, offsets, scales, weight, bias, out);
  }

  template <int Width>
  VOXLACE_HD void pack(std::int64_t row, std::int64_t col) const {
    Sum values[Width] = {};
    with_values<Width>(feats, row * channels + col, [&](int i, Sum value) { values[i] = value; });
    with_values<Width>(pivots, col, [&](int i, Sum value) { values[i] -= value; });
    with_values<Width>(offsets, col, [&](int i, Sum value) { values[i] -= value; });
    with_values<Width>(scales, col, [&](int i, Sum value) { values[i] *= value; });
    with_values<Width>(weight, col, [&](int i, Sum value) { values[i] *= value; });
    with_values<Width>(bias, col, [&](int i, Sum value) { values[i] += value; });
    store_rounded<Width>(out + row * channels + col, [&](int i) { return values[i]; });
  }
};

}  // namespace voxlace::portable
