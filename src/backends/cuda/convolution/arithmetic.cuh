#pragma once

#include "backends/cuda/wgmma.cuh"

// The ways for a warp to add a product on the tensor cores. `prepare` turns four words of a lane's
// operands into an `Operand`. For each of `Count` products, `add` takes one for 16 rows, and half
// of one for 8 columns.

namespace voxlace::cuda {

template <class T>
__device__ void multiply(float (&sums)[4], const Words<4>& rows, const Words<4>& columns,
                         int half) {
  mma<T>(sums, rows, columns.at[2 * half], columns.at[2 * half + 1]);
}

/// Half types as they are, or float32 rounded to TF32.
template <class T>
struct OneProduct {
  using Element = T;
  using Operand = Words<4>;
  /// What turns the sums into results.
  static constexpr float kUnscale = 1;

  __device__ static Operand prepare(Words<4> words) {
    if constexpr (std::is_same_v<T, float>) {
#pragma unroll
      for (std::uint32_t& word : words.at) word = nearest_tf32(word);
    }
    return words;
  }

  template <int Count>
  __device__ static void add(float (&sums)[4], const Operand (&rows)[Count],
                             const Operand (&columns)[Count], int half) {
#pragma unroll
    for (int i = 0; i < Count; ++i) multiply<T>(sums, rows[i], columns[i], half);
  }
};

/// float32 with its own accuracy, from the high and low TF32 parts of each value (Ootomo and
/// Yokota, 2022). Tensor cores round sums towards zero, so only short ones are left to them.
///
/// Values are scaled up, so that even the least float32 is whole in two parts. An infinity, or a
/// value that this makes one, leaves a sum that is not finite, which must be taken again by FMA.
struct ThreeProducts {
  using Element = float;
  struct Operand {
    Words<4> high;
    Words<4> low;
  };
  static constexpr float kScale = 0x1p13F;
  static constexpr float kUnscale = 1 / kScale / kScale;

  __device__ static float2 split(float value) {
    const float scaled = value * kScale;
    const float high = __uint_as_float((__float_as_uint(scaled) + 0x1000U) & 0xffffe000U);
    return {high, scaled - high};
  }

  __device__ static Operand prepare(const Words<4>& words) {
    Operand parts;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float2 both = split(__uint_as_float(words.at[i]));
      parts.high.at[i] = __float_as_uint(both.x);
      parts.low.at[i] = __float_as_uint(both.y);
    }
    return parts;
  }

  template <int Count>
  __device__ static void add(float (&sums)[4], const Operand (&rows)[Count],
                             const Operand (&columns)[Count], int half) {
    float product[4] = {};
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      multiply<float>(product, rows[i].low, columns[i].high, half);
      multiply<float>(product, rows[i].high, columns[i].low, half);
    }
#pragma unroll
    for (int i = 0; i < Count; ++i) multiply<float>(product, rows[i].high, columns[i].high, half);
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] += product[i];
  }

  /// Starts the same sum for a warpgroup, into `product`. `columns(i, plane)` describes the high or
  /// the low plane of the i-th product.
  template <int Tiles, int Count, class Columns>
  __device__ static void start(float (&product)[Tiles][4], const Operand (&rows)[Count],
                               const Columns& columns) {
    wgmma_tf32<false>(product, rows[0].low, columns(0, 0));
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      if (i > 0) wgmma_tf32(product, rows[i].low, columns(i, 0));
      wgmma_tf32(product, rows[i].high, columns(i, 1));
    }
#pragma unroll
    for (int i = 0; i < Count; ++i) wgmma_tf32(product, rows[i].high, columns(i, 0));
  }
};

}  // namespace voxlace::cuda
