#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>

#include "backends/portable/packs.h"
#include "core/arithmetic.h"

namespace voxlace::portable {

/// Fills one group's words, scale and bias. Codes are chosen for the scale and bias as stored.
template <class Scale>
struct Quantize {
  /// (K C_out, C_in).
  const float* rows;
  int in_channels;
  int bits;
  int group_size;
  int groups_per_row;
  std::uint32_t* words;
  Scale* scales;
  Scale* biases;
  std::int32_t* is_spoilt;

  VOXLACE_HD void operator()(std::int64_t group) const {
    const int first = static_cast<int>(group % groups_per_row) * group_size;
    const int count = in_channels - first < group_size ? in_channels - first : group_size;
    const float* values = rows + group / groups_per_row * in_channels + first;
    float least = values[0];
    float greatest = values[0];
    int faults = 0;
    for (int i = 0; i < count; ++i) {
      least = values[i] < least ? values[i] : least;
      greatest = values[i] > greatest ? values[i] : greatest;
      faults |= std::abs(values[i]) <= FLT_MAX ? 0 : 1;
    }
    if (faults != 0) {
      *is_spoilt = 1;
      return;
    }
    const auto top = static_cast<double>((1 << bits) - 1);
    biases[group] = Scale(least);
    scales[group] = Scale(static_cast<float>((double{greatest} - least) / top));
    const double step = static_cast<float>(scales[group]);
    const int codes = 32 / bits;
    for (int word = 0; word < group_size / codes; ++word) {
      std::uint32_t packed = 0;
      for (int i = word * codes, at = 0; step != 0 && i < count && at < 32; ++i, at += bits) {
        // Whole halves, rounded up: std::round is a call into the maths library.
        const double steps = (double{values[i]} - least) / step;
        const auto halves = static_cast<int>(2 * (steps < top ? steps : top));
        packed |= static_cast<std::uint32_t>((halves + 1) / 2) << at;
      }
      words[group * (group_size / codes) + word] = packed;
    }
  }
};

/// Writes row (tap, input channel) of a float weight from its codes.
struct Dequantize {
  const std::uint32_t* words;
  const float* scales;
  const float* biases;
  float* out;
  int in_channels;
  int out_channels;
  int bits;
  int words_per_tap;
  int group_size;
  int groups_per_tap;

  VOXLACE_HD void operator()(std::int64_t row, std::int64_t first, std::int64_t last) const {
    const std::int64_t tap = static_cast<int>(row) / in_channels;
    const int channel = static_cast<int>(row) % in_channels;
    const std::int64_t word = (tap * words_per_tap + channel * bits / 32) * out_channels;
    const std::int64_t group = (tap * groups_per_tap + channel / group_size) * out_channels;
    for (std::int64_t col = first; col < last; ++col) {
      const std::uint32_t code = (words[word + col] >> (channel * bits % 32)) & ((1U << bits) - 1);
      out[row * out_channels + col] =
          scales[group + col] * static_cast<float>(code) + biases[group + col];
    }
  }
};

/// The same for a weight of one tap whose rows are output channels, as its codes' are.
template <int Bits>
struct DequantizeRows {
  const std::uint8_t* codes;
  const float* scales;
  const float* biases;
  float* out;
  std::int64_t in_channels;
  int group_size;
  std::int64_t groups_per_row;

  static constexpr int kWidth = 4;

  [[nodiscard]] std::uintptr_t addresses() const { return address_bits(out); }

  VOXLACE_HD void operator()(std::int64_t row, std::int64_t first, std::int64_t last) const {
    constexpr int kRun = 32;  // The smallest group.
    for (; first < last && first % kRun != 0; ++first) pack<1>(row, first);
    for (; last - first >= kRun; first += kRun) pack<kRun>(row, first);
    one_by_one(*this, row, first, last);
  }

  /// `col` is a multiple of `Width`.
  template <int Width>
  VOXLACE_HD void pack(std::int64_t row, std::int64_t col) const {
    const std::int64_t group = row * groups_per_row + static_cast<int>(col) / group_size;
    const float scale = scales[group];
    const float bias = biases[group];
    const std::uint8_t* own = codes + (row * groups_per_row * group_size + col) * Bits / 8;
    const int odd = Width == 1 ? static_cast<int>(col % 2) : 0;
    store_rounded<Width>(out + row * in_channels + col, [&](int i) {
      const int code = Bits == 8 ? own[i] : own[i / 2] >> (i % 2 + odd) * 4 & 15;
      return scale * static_cast<float>(code) + bias;
    });
  }
};

}  // namespace voxlace::portable
