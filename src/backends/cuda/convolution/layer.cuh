#pragma once

#include <cstdint>

#include "backends/cuda/convolution/weight_format.cuh"
#include "backends/cuda/tiles.cuh"
#include "backends/portable/epilogue.h"

namespace voxlace::cuda {

/// `feats` itself if its rows are whole, aligned chunks, and else such a copy padded with zeros.
[[nodiscard]] Array in_whole_chunks(const Context& ctx, const Array& feats);

/// Whether float32 rows of this width are multiplied in TF32, whole or in two parts.
inline bool uses_tensor_cores(const Context& ctx, std::int64_t channels) {
  return channels > kMostFmaChannels && (ctx.allows_tf32() || gpu_info(ctx.device()).has_fast_tf32);
}

/// The arguments of a forward kernel. Rows of features are whole chunks.
template <class T>
struct Layer {
  Tiles tiles;
  const T* feats;
  const T* weights;
  const Accumulator<T>* bias;
  portable::NormFactors<Accumulator<T>> norm;
  const T* residual;
  T* out;
  WeightFormat format;
  int in_channels;
  int out_channels;
  bool relu;
  /// If blocks share multiprocessors, the rows of the grid that fill those once.
  unsigned first_blocks;

  /// Finishes the row with this code in `tiles.rows`: `Runs` of `Count` adjacent channels from
  /// `channel` on, each `step` after the one before.
  template <int Runs, int Count>
  __device__ void store(std::int32_t code, int channel, int step,
                        Accumulator<T> (&sums)[Runs][Count]) const {
    using Values = Pack<T, Count>;
    if (code == Tiles::kNoRow) return;
    const std::int64_t first =
        std::int64_t{code < 0 ? Tiles::flip_padding(code) : code} * out_channels + channel;
    const auto is_real = [&](int run) { return channel + run * step < out_channels; };
    const auto add = [&](const auto& addends) {
#pragma unroll
      for (int i = 0; i < Runs * Count; ++i)
        sums[i / Count][i % Count] += addends[i / Count].at[i % Count];
    };
    if (bias != nullptr) {
      using Biases = Pack<Accumulator<T>, Count>;
      Biases biases[Runs] = {};
#pragma unroll
      for (int run = 0; run < Runs; ++run) {
        if (is_real(run))
          biases[run] = *reinterpret_cast<const Biases*>(bias + channel + run * step);
      }
      add(biases);
    }
    if (norm.means != nullptr) {
#pragma unroll
      for (int run = 0; run < Runs; ++run) {
        if (is_real(run)) normalize(channel + run * step, sums[run]);
      }
    }
    if (residual != nullptr) {
      Values residuals[Runs] = {};
#pragma unroll
      for (int run = 0; run < Runs; ++run) {
        if (is_real(run))
          residuals[run] = *reinterpret_cast<const Values*>(residual + first + run * step);
      }
      add(residuals);
    }
    if (relu || code < 0) {
#pragma unroll
      for (int i = 0; i < Runs * Count; ++i) {
        if (code < 0 || sums[i / Count][i % Count] < 0) sums[i / Count][i % Count] = 0;
      }
    }
#pragma unroll
    for (int run = 0; run < Runs; ++run) {
      if (is_real(run))
        *reinterpret_cast<Values*>(out + first + run * step) = rounded_pack<T>(sums[run]);
    }
  }

  /// The norm takes the sums as they would have been stored.
  template <int Count>
  __device__ void normalize(int channel, Accumulator<T> (&sums)[Count]) const {
    const Pack<T, Count> stored = rounded_pack<T>(sums);
#pragma unroll
    for (int i = 0; i < Count; ++i) sums[i] = stored.at[i];
    norm.template normalize<T>(sums, channel);
  }

  /// Finishes a warp's sums, laid out as `mma` has them: 16 rows, whose codes for this lane are
  /// given, from `column`.
  template <int Products>
  __device__ void store_products(const int2& codes, int column,
                                 const Accumulator<T> (&sums)[Products][4]) const {
    constexpr int kRunProducts = Products < kChunk<T> / 2 ? Products : kChunk<T> / 2;
    constexpr int kAllRuns = Products / kRunProducts;
    constexpr int kRuns = kAllRuns % 4 == 0 ? 4 : kAllRuns % 3 == 0 ? 3 : kAllRuns;
    constexpr int kCount = 2 * kRunProducts;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int first = 0; first < Products; first += kRuns * kRunProducts) {
        Accumulator<T> adjacent[kRuns][kCount];
#pragma unroll
        for (int i = 0; i < kRuns * kCount; ++i)
          adjacent[i / kCount][i % kCount] = sums[first + i / 2][2 * half + i % 2];
        store(half == 0 ? codes.x : codes.y, column + 8 * first + threadIdx.x % 4 * kCount,
              4 * kCount, adjacent);
      }
    }
  }

  /// Takes a result that `store_products` left as NaN again, with plain float32 arithmetic.
  __device__ void sum_again(int position, int column) const {
    const std::int32_t row = tiles.rows[position];
    const int channel = format.channel_of(column);
    if (row < 0 || channel >= out_channels) return;
    if (!isnan(out[std::int64_t{row} * out_channels + channel])) return;
    float sum[1][1] = {};
#pragma unroll 1
    for (int tap = 0; tap < tiles.taps && !isnan(sum[0][0]); ++tap) {
      const std::int64_t input =
          tiles.has_tap(tap, position) ? *tiles.neighbors_at(tap, position) : -1;
#pragma unroll 4
      for (int in = 0; input >= 0 && in < in_channels; ++in) {
        sum[0][0] = fma(feats[input * in_channels + in],
                        format.weight_at(weights, tiles.kernel_tap(tap), in, column), sum[0][0]);
      }
    }
    store(row, channel, 0, sum);
  }

  /// The codes that `store_products` needs for the 16 rows from `position`.
  __device__ int2 codes_at(int position) const {
    const std::int32_t* rows = tiles.rows + position + threadIdx.x % kWarp / 4;
    return {rows[0], rows[8]};
  }
};

// The forward kernel with each kind of product, in a file of its name.
template <class T>
void warp_forward(const Context& ctx, const Layer<T>& layer);
template <class T>
void warpgroup_forward(const Context& ctx, const Layer<T>& layer);
template <class T>
void fma_forward(const Context& ctx, const Layer<T>& layer);

void weight_grad(const Context& ctx, const KernelRelation& relation, const Array& feats,
                 const Array& grad, const Array& out);

}  // namespace voxlace::cuda
