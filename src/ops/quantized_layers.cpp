#include "voxlace/quantized.h"

namespace voxlace {

PackedWeight pack_weight(const Context& ctx, const QuantizedWeight& weight, const Array& bias,
                         DType feature_dtype) {
  return pack_weight(ctx, dequantize_taps(ctx, weight, feature_dtype), bias, feature_dtype);
}

Array convolve(const Context& ctx, const KernelRelation& relation, const Array& feats,
               const QuantizedWeight& weight, const Array& bias) {
  return convolve(ctx, relation, feats, dequantize_taps(ctx, weight, feats.dtype()), bias);
}

SparseTensor conv(const Context& ctx, const SparseTensor& x, const QuantizedWeight& weight,
                  const Array& bias, const KernelSpec& spec,
                  const std::optional<CoordinateSet>& coordinates) {
  return conv(ctx, x, dequantize_taps(ctx, weight, x.feats().dtype()), bias, spec, coordinates);
}

SparseTensor subm_conv(const Context& ctx, const SparseTensor& x, const QuantizedWeight& weight,
                       const Array& bias, const KernelSpec& spec) {
  return subm_conv(ctx, x, dequantize_taps(ctx, weight, x.feats().dtype()), bias, spec);
}

SparseTensor conv_transpose(const Context& ctx, const SparseTensor& x,
                            const QuantizedWeight& weight, const Array& bias,
                            const KernelSpec& spec,
                            const std::optional<CoordinateSet>& coordinates) {
  return conv_transpose(ctx, x, dequantize_taps(ctx, weight, x.feats().dtype()), bias, spec,
                        coordinates);
}

SparseTensor generative_conv_transpose(const Context& ctx, const SparseTensor& x,
                                       const QuantizedWeight& weight, const Array& bias,
                                       const KernelSpec& spec) {
  return generative_conv_transpose(ctx, x, dequantize_taps(ctx, weight, x.feats().dtype()), bias,
                                   spec);
}

SparseTensor linear_layer(const Context& ctx, const SparseTensor& x, const QuantizedWeight& weight,
                          const Array& bias) {
  return subm_conv(ctx, x, weight, bias, {.size = 1});
}

}  // namespace voxlace
