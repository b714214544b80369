#pragma once

#include <cstdint>
#include <optional>

#include "voxlace/convolution.h"

// Weights stored in 4 or 8 bits, as mlx-lattice packs them. They save space in files; kernels
// compute with the floats that they stand for.

namespace voxlace {

/// The shape of the float weight that a quantised one stands for.
enum class WeightLayout : std::uint8_t {
  linear,        ///< (C_out, C_in)
  kernel_major,  ///< (K, C_in, C_out)
  dense,         ///< (C_out, k0, k1, ..., C_in)
};

/// value = scale * code + bias, with one scale and bias for each tap, output channel and run of
/// `group_size` input channels. The input channels are padded to whole groups.
struct QuantizedWeight {
  /// The codes, low bits first in uint32: (K, words, C_out), but (1, C_out, words) for one tap.
  Array weight;
  /// Of one float type, shaped like `weight` with groups in place of words.
  Array scales;
  Array biases;
  /// 32, 64 or 128.
  std::int64_t group_size = 32;
  /// 4 or 8.
  std::int64_t bits = 4;
  std::int64_t in_channels = 0;
  std::int64_t out_channels = 0;
  /// Only the `dense` layout needs more of this than its product, K.
  Axes kernel_size{1, 1, 1};
  WeightLayout layout = WeightLayout::linear;
};

struct QuantizeOptions {
  /// Left out: 64 for 64 input channels or more, and else 32.
  std::optional<std::int64_t> group_size{};
  std::int64_t bits = 4;
};

/// Spreads each group's codes evenly from its least value to its greatest. The layout follows from
/// the rank of `weight`, which must be finite. Scales are float16 if it is, and else float32.
/// Waits for the device.
[[nodiscard]] QuantizedWeight quantize_weight(const Context& ctx, const Array& weight,
                                              const QuantizeOptions& options = {});

/// Throws unless the fields of `weight` agree.
void check_quantized(const QuantizedWeight& weight);

/// The float weight in its own layout, in `dtype` or else that of the scales.
[[nodiscard]] Array dequantize_weight(const Context& ctx, const QuantizedWeight& weight,
                                      std::optional<DType> dtype = std::nullopt);

/// The float weight as a convolution of such features takes it; (1, C_in, C_out) for `linear`.
[[nodiscard]] Array dequantize_taps(const Context& ctx, const QuantizedWeight& weight,
                                    DType feature_dtype);

/// Dequantises once. Every function after this one does so at each call.
[[nodiscard]] PackedWeight pack_weight(const Context& ctx, const QuantizedWeight& weight,
                                       const Array& bias, DType feature_dtype);

[[nodiscard]] Array convolve(const Context& ctx, const KernelRelation& relation, const Array& feats,
                             const QuantizedWeight& weight, const Array& bias = {});
[[nodiscard]] SparseTensor conv(const Context& ctx, const SparseTensor& x,
                                const QuantizedWeight& weight, const Array& bias = {},
                                const KernelSpec& spec = {},
                                const std::optional<CoordinateSet>& coordinates = std::nullopt);
[[nodiscard]] SparseTensor subm_conv(const Context& ctx, const SparseTensor& x,
                                     const QuantizedWeight& weight, const Array& bias = {},
                                     const KernelSpec& spec = {});
[[nodiscard]] SparseTensor conv_transpose(
    const Context& ctx, const SparseTensor& x, const QuantizedWeight& weight,
    const Array& bias = {}, const KernelSpec& spec = {.size = 2, .stride = 2},
    const std::optional<CoordinateSet>& coordinates = std::nullopt);
[[nodiscard]] SparseTensor generative_conv_transpose(
    const Context& ctx, const SparseTensor& x, const QuantizedWeight& weight,
    const Array& bias = {}, const KernelSpec& spec = {.size = 2, .stride = 2});
[[nodiscard]] SparseTensor linear_layer(const Context& ctx, const SparseTensor& x,
                                        const QuantizedWeight& weight, const Array& bias = {});

}  // namespace voxlace
