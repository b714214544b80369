#pragma once

#include <cstdint>

#include "backends/cuda/convolution/arithmetic.cuh"
#include "backends/cuda/runtime.cuh"
#include "core/arithmetic.h"
#include "voxlace/convolution.h"
#include "voxlace/layers.h"

namespace voxlace::cuda {

/// Rows are read in aligned chunks of 16 bytes.
template <class T>
inline constexpr int kChunk = 16 / sizeof(T);

/// A slice is as many input channels as one tensor-core product takes: two chunks.
inline constexpr int kSliceBytes = 32;

/// Up to here float32 is left to the FMA units, which are then as quick and more exact.
inline constexpr int kMostFmaChannels = 8;

/// A tap's packed weights are (slices, planes, columns / 8, 2, 8 columns, chunk), with zeros for
/// padding. Each run of columns is permuted, so that the sums that one lane gets from successive
/// products are adjacent channels and leave in one store.
///
/// Warpgroups cannot split float32 as they read it, so they get its high and low parts as two
/// planes. A weight that has no finite parts is kept whole in the second, under a NaN.
struct WeightFormat {
  int slices;
  int planes;
  int columns;
  int run;

  WeightFormat() = default;

  WeightFormat(Device device, const PackedWeight& weight) {
    const auto chunk = static_cast<int>(16 / size_of(weight.dtype));
    const bool is_split = weight.dtype == DType::float32 && gpu_info(device).has_wgmma &&
                          weight.in_channels > kMostFmaChannels;
    planes = is_split ? 2 : 1;
    // Split products are summed two slices at a time, which must be of one tap.
    slices = static_cast<int>(round_up(ceil_div(weight.in_channels, 2 * chunk), planes));
    columns = weight.out_channels <= 16 ? 16 : static_cast<int>(round_up(weight.out_channels, 32));
    run = min(4 * chunk, columns);
  }

  __host__ __device__ std::int64_t tap_chunks() const {
    return std::int64_t{2} * slices * planes * columns;
  }

  /// Where a column has that chunk of its input channels, in chunks.
  __device__ std::int64_t place_of(int tap, unsigned chunk, unsigned column, int plane) const {
    return tap * tap_chunks() + std::int64_t{chunk / 2 * planes + plane} * columns * 2 +
           (column / 8 * 16 + chunk % 2 * 8 + column % 8);
  }

  __device__ int channel_of(unsigned column) const {
    const unsigned in_run = column & (run - 1);
    return column - in_run + in_run % 8 / 2 * (run / 4) + in_run / 8 * 2 + in_run % 2;
  }

  __device__ static float2 planes_of(float weight) {
    const float2 parts = ThreeProducts::split(weight);
    return isfinite(parts.y) ? parts : float2{NAN, weight};
  }

  __device__ float weight_at(const float* packed, int tap, int channel, int column) const {
    const auto plane = [&](int index) {
      return packed[place_of(tap, channel / 4, column, index) * 4 + channel % 4];
    };
    if (planes == 1) return plane(0);
    return isnan(plane(0)) ? plane(1) : (plane(0) + plane(1)) * (1 / ThreeProducts::kScale);
  }
};

/// See `ConvolutionKernels::pack_all`.
void pack_layers(const Context& ctx, std::span<const UnpackedLayer> layers,
                 std::span<PackedWeight> out);

}  // namespace voxlace::cuda
