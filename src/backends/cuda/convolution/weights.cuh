#pragma once

#include <cstdint>

#include "backends/cuda/convolution/arithmetic.cuh"
#include "backends/cuda/runtime.cuh"
#include "core/arithmetic.h"
#include "voxlace/convolution.h"
#include "voxlace/layers.h"

// The forward kernel reads weights where they lie, if one axis of channels is adjacent. Packing
// makes such a copy of any others, in the order and alignment that are read most quickly.

namespace voxlace::cuda {

/// Rows are best read in aligned chunks of 16 bytes.
template <class T>
inline constexpr int kChunk = 16 / sizeof(T);

/// A slice is as many input channels as one tensor-core product takes: two chunks.
inline constexpr int kSliceBytes = 32;

/// Up to here float32 is left to the FMA units, which are then as quick and more exact.
inline constexpr int kMostFmaChannels = 8;

/// The largest piece, up to a chunk, that divides each of these addresses and sizes in bytes.
template <class... Bytes>
int piece_dividing(Bytes... bytes) {
  const std::uintptr_t bits = (std::uintptr_t{16} | ... | static_cast<std::uintptr_t>(bytes));
  return static_cast<int>(bits & (~bits + 1));
}

inline std::uintptr_t address_of(const Array& array) {
  return reinterpret_cast<std::uintptr_t>(array.address());
}

/// The least piece in which rows of this width are read where they lie. Others are padded to whole
/// chunks first, which costs narrow rows less than their many small pieces would.
inline int least_piece(std::int64_t channels, DType dtype) {
  return is_half(dtype) && channels > 16 ? 4 : 16;
}

/// Warpgroups cannot split float32 as they read it, so each tap has its high and low parts as two
/// planes. A weight that has no finite parts is kept whole in the second, under a NaN.
inline int planes_for(Device device, const PackedWeight& weight) {
  const bool is_split = weight.dtype == DType::float32 && gpu_info(device).has_wgmma &&
                        weight.in_channels > kMostFmaChannels;
  return is_split ? 2 : 1;
}

__device__ inline float2 planes_of(float weight) {
  const float2 parts = ThreeProducts::split(weight);
  return isfinite(parts.y) ? parts : float2{NAN, weight};
}

/// A kernel's view of `PackedWeight::values`, which is (taps x planes, C_in, C_out).
struct Weights {
  const std::byte* first;
  std::int64_t plane_bytes;
  /// From one line of adjacent channels to the next.
  unsigned line_bytes;
  int in_channels;
  int out_channels;
  int planes;
  int slices;
  int piece_bytes;
  /// Whether it is the input channels that are adjacent. Only half types have the other order.
  bool by_input;

  Weights() = default;

  Weights(const Array& values, std::int64_t taps)
      : first(static_cast<const std::byte*>(values.address())),
        in_channels(static_cast<int>(values.shape()[1])),
        out_channels(static_cast<int>(values.shape()[2])),
        planes(static_cast<int>(values.rows() / taps)),
        by_input(values.strides()[1] == 1) {
    const auto size = static_cast<int>(size_of(values.dtype()));
    const std::int64_t line = values.strides()[by_input ? 2 : 1] * size;
    line_bytes = static_cast<unsigned>(line);
    // A lone tap may have any stride.
    plane_bytes = values.rows() > 1 ? values.strides()[0] * size : line * lines();
    // Split products are summed two slices at a time, which must be of one tap.
    slices = static_cast<int>(round_up(ceil_div(in_channels * size, kSliceBytes), planes));
    piece_bytes = piece_dividing(address_of(values), plane_bytes, line, line_channels() * size);
  }

  int lines() const { return by_input ? out_channels : in_channels; }
  int line_channels() const { return by_input ? in_channels : out_channels; }

  __device__ float float_at(int tap, int in, int out) const {
    const auto plane = [&](int index) {
      return reinterpret_cast<const float*>(first + (tap * planes + index) * plane_bytes +
                                            std::int64_t{out} * line_bytes)[in];
    };
    if (planes == 1) return plane(0);
    return isnan(plane(0)) ? plane(1) : (plane(0) + plane(1)) * (1 / ThreeProducts::kScale);
  }
};

/// See `ConvolutionKernels::pack`.
void pack_layers(const Context& ctx, std::span<const UnpackedLayer> layers,
                 std::span<PackedWeight> out);

}  // namespace voxlace::cuda
