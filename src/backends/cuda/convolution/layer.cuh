#pragma once

#include <cstdint>

#include "backends/cuda/convolution/results.cuh"
#include "backends/cuda/convolution/weights.cuh"
#include "backends/cuda/tensor_map.cuh"
#include "backends/cuda/tiles.cuh"

namespace voxlace::cuda {

/// `rows` itself if it consists of aligned pieces of so many bytes, and else such a copy, padded
/// with zeros.
[[nodiscard]] Array in_whole_pieces(const Context& ctx, const Array& rows, int bytes = 16);

/// Whether float32 rows of this width are multiplied in TF32, whole or in two parts.
inline bool uses_tensor_cores(const Context& ctx, std::int64_t channels) {
  return channels > kMostFmaChannels && (ctx.allows_tf32() || gpu_info(ctx.device()).has_fast_tf32);
}

/// The arguments of a forward kernel.
template <class T>
struct Layer {
  Tiles tiles;
  const T* feats;
  int in_channels;
  /// What one lane copies, of the features and of weights that have no map: 4, 8 or 16 bytes.
  int piece_bytes;
  Weights weights;
  Results<T> results;
  /// If blocks share multiprocessors, the rows of the grid that fill those once.
  unsigned first_blocks;
  /// The slices in a box of `map`, or 0 if the weights have none.
  unsigned box_slices;
  TensorMap map;

  /// Takes a result that was stored as NaN again, with plain float32 arithmetic.
  __device__ void sum_again(int position, int channel) const {
    const std::int32_t row = tiles.rows[position];
    if (row < 0 || channel >= weights.out_channels) return;
    if (!isnan(results.out[std::int64_t{row} * results.channels + channel])) return;
    float sum = 0;
#pragma unroll 1
    for (int tap = 0; tap < tiles.taps && !isnan(sum); ++tap) {
      const std::int64_t input =
          tiles.has_tap(tap, position) ? *tiles.neighbors_at(tap, position) : -1;
#pragma unroll 4
      for (int in = 0; input >= 0 && in < in_channels; ++in) {
        sum = fma(feats[input * in_channels + in],
                  weights.float_at(tiles.kernel_tap(tap), in, channel), sum);
      }
    }
    results.store_one(row, channel, sum);
  }

  /// The codes that `Results::store_products` needs for the 16 rows from `position`.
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
