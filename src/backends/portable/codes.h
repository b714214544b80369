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
  static constexpr int kBlock = 32;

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
    // Blocks of a fixed size compile to vectors. Past the last value they hold `filler`.
    const auto read = [&](int at, float filler, float (&block)[kBlock]) {
      if (at + kBlock <= count) {
        for (int i = 0; i < kBlock; ++i) block[i] = values[at + i];
      } else {
        for (int i = 0; i < kBlock; ++i) block[i] = at + i < count ? values[at + i] : filler;
      }
    };
    float block[kBlock];
    float lows[kBlock];
    float highs[kBlock];
    int faults = 0;
    for (int i = 0; i < kBlock; ++i) lows[i] = highs[i] = values[0];
    for (int at = 0; at < count; at += kBlock) {
      read(at, values[0], block);
      for (int i = 0; i < kBlock; ++i) {
        lows[i] = block[i] < lows[i] ? block[i] : lows[i];
        highs[i] = block[i] > highs[i] ? block[i] : highs[i];
        faults |= std::abs(block[i]) <= FLT_MAX ? 0 : 1;
      }
    }
    float least = values[0];
    float greatest = values[0];
    for (int i = 0; i < kBlock; ++i) {
      least = lows[i] < least ? lows[i] : least;
      greatest = highs[i] > greatest ? highs[i] : greatest;
    }
    if (faults != 0) {
      *is_spoilt = 1;
      return;
    }
    const auto top = static_cast<double>((1 << bits) - 1);
    biases[group] = Scale(least);
    scales[group] = Scale(static_cast<float>((double{greatest} - least) / top));
    const double step = static_cast<float>(scales[group]);
    const float restored = static_cast<float>(step) * static_cast<float>(top) + least;
    if (!(std::abs(static_cast<float>(Scale(restored))) <= FLT_MAX)) *is_spoilt = 1;
    std::uint32_t* word = words + group * (group_size * bits / 32);
    for (int at = 0; at < group_size; at += kBlock) {
      read(step != 0 ? at : count, least, block);
      std::uint32_t codes[kBlock];
      for (int i = 0; i < kBlock; ++i) {
        // Whole halves, rounded up: std::round is a call into the maths library.
        const double steps = (double{block[i]} - least) / (step != 0 ? step : 1);
        codes[i] =
            static_cast<std::uint32_t>(static_cast<int>(2 * (steps < top ? steps : top)) + 1) / 2;
      }
      const auto pack = [&]<int Bits>() {
        for (int first_code = 0; first_code < kBlock; first_code += 32 / Bits) {
          std::uint32_t packed = 0;
          for (int i = 0; i < 32 / Bits; ++i) packed |= codes[first_code + i] << i * Bits;
          *word++ = packed;
        }
      };
      bits == 8 ? pack.template operator()<8>() : pack.template operator()<4>();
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
    for (; first < last; ++first) pack<1>(row, first);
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
