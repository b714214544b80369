#pragma once

#include <span>
#include <vector>

#include "voxlace/convolution.h"
#include "voxlace/features.h"
#include "voxlace/tensor.h"

// Linear layers and norms, for programs that have no framework. Activations are in features.h.

namespace voxlace {

/// Throws unless `weight` is float (C_out, C_in) for these features.
void check_linear(const Array& feats, const Array& weight);

/// feats @ weight.T + bias: a convolution with one tap, whose rules for types it follows.
[[nodiscard]] SparseTensor linear_layer(const Context& ctx, const SparseTensor& x,
                                        const Array& weight, const Array& bias = {});

/// (feats - mean) / sqrt(var + eps) * weight + bias, for float (N, C) features. Each array is (C,)
/// of any float type, or left out.
struct Norm {
  Array weight{};
  Array bias{};
  /// Only `batch_norm` takes these.
  Array mean{};
  Array var{};
  double eps = 1e-5;
};

/// Throws unless `norm` fits these features.
void check_norm(const Array& feats, const Norm& norm, std::string_view where);

/// The arguments of one `pack_weight`. A norm that has no arrays is left out.
struct UnpackedLayer {
  Array weight;
  Array bias{};
  Norm norm{};
};

/// `pack_weight` for each layer. A GPU takes many in one launch, and gives them one block of
/// memory.
[[nodiscard]] std::vector<PackedWeight> pack_weights(const Context& ctx,
                                                     std::span<const UnpackedLayer> layers,
                                                     DType feature_dtype);
/// The same with `borrow_weight`, for the layers that have no norm.
[[nodiscard]] std::vector<PackedWeight> borrow_weights(const Context& ctx,
                                                       std::span<const UnpackedLayer> layers,
                                                       DType feature_dtype);

/// Packs a convolution and the batch norm that follows it, whose mean and variance must be given,
/// as one layer. The weight is scaled before it is rounded to the features' type.
[[nodiscard]] PackedWeight pack_weight(const Context& ctx, const Array& weight, const Array& bias,
                                       DType feature_dtype, const Norm& norm);

/// A batch norm whose mean and variance are given, as an `Epilogue` takes it. It is a copy.
[[nodiscard]] Array norm_factors(const Context& ctx, const Norm& norm, DType feature_dtype);
/// Takes an epilogue's steps, of which the norm is required, in one visit to the rows.
[[nodiscard]] Array apply_epilogue(const Context& ctx, const Array& feats,
                                   const Epilogue& epilogue);
/// `apply_epilogue` for a caller that has no further use for `feats`, whose memory the residual
/// must not share. On a GPU and in the reference, packed `feats` are overwritten and returned.
[[nodiscard]] Array apply_epilogue_over(const Context& ctx, const Array& feats,
                                        const Epilogue& epilogue);

/// A mean or (biased) variance that is left out is each channel's own, over the real rows.
[[nodiscard]] Array batch_norm(const Context& ctx, const Array& feats, const Norm& norm = {},
                               const Array& active_rows = {});
/// With each row's own mean and variance.
[[nodiscard]] Array layer_norm(const Context& ctx, const Array& feats, const Norm& norm = {});
/// With a mean of zero, and each row's mean square for the variance.
[[nodiscard]] Array rms_norm(const Context& ctx, const Array& feats, const Norm& norm = {});

}  // namespace voxlace
