#pragma once

#include <cstdint>
#include <optional>

#include "voxlace/features.h"
#include "voxlace/tensor.h"

// Weights are (K, C_in, C_out) or (C_out, k0, k1, ..., C_in), and a bias is (C_out,), with any
// strides. Both have the features' type, or float32 beside half features; weights are then rounded
// to the features' type. Half types accumulate in float32. A row is summed in a fixed order of
// taps, so its bits depend neither on the order of the rows nor on the thread count.
//
// `groups` splits the input and the output channels into that many runs, each of which reads only
// its own. A weight's C_in is then that of one group: 1 for a depthwise convolution.

namespace voxlace {

/// A weight and bias in the order in which a back end's kernels read them. A `convolve` that takes
/// plain arrays may have to pack them; pack once instead where the weights do not change.
struct PackedWeight {
  Array values;
  /// Not defined if there is none.
  Array bias;
  std::int64_t taps = 0;
  std::int64_t in_channels = 0;
  std::int64_t out_channels = 0;
  /// The type of the features that it is for.
  DType dtype = DType::float32;
  bool for_reference = false;
  /// Known to hold no infinity or NaN, so that features which are zero add nothing.
  bool is_finite = false;
};

[[nodiscard]] PackedWeight pack_weight(const Context& ctx, const Array& weight, const Array& bias,
                                       DType feature_dtype);
/// The same without a copy, where the kernels can read the arrays as they lie, as a GPU's can with
/// most half weights. The arrays must not change while the result is in use.
[[nodiscard]] PackedWeight borrow_weight(const Context& ctx, const Array& weight, const Array& bias,
                                         DType feature_dtype);

/// What follows the bias, before a result is stored: a norm, then an addition, then a ReLU.
struct Epilogue {
  /// Shaped and typed like the result.
  Array residual{};
  bool relu = false;
  /// From `norm_factors`. Values are rounded to the features' type before and after the norm, so
  /// the result has the bits that a convolution, a norm, an addition and a ReLU give one by one.
  Array norm{};
};

/// out[o] = bias + sum of feats[i] @ weight[t] over the edges (i, o, t). Padding rows get zeros.
/// The gradient for `feats` is convolve(relation.T(), grad, weight.swapaxes(1, 2)), with each
/// group's block swapped by itself.
[[nodiscard]] Array convolve(const Context& ctx, const KernelRelation& relation, const Array& feats,
                             const Array& weight, const Array& bias = {}, std::int64_t groups = 1);
[[nodiscard]] Array convolve(const Context& ctx, const KernelRelation& relation, const Array& feats,
                             const PackedWeight& weight, const Epilogue& epilogue = {});
/// Throws what that would for these arguments.
void check_convolution(const Context& ctx, const KernelRelation& relation, const Array& feats,
                       const PackedWeight& weight);

/// The gradient for the weight, (K, C_in, C_out), in the features' type or in `dtype`, which may be
/// float32 beside half features.
[[nodiscard]] Array convolve_weight_grad(const Context& ctx, const KernelRelation& relation,
                                         const Array& feats, const Array& grad,
                                         std::optional<DType> dtype = std::nullopt,
                                         std::int64_t groups = 1);

// On tensors of 2 to 4 dimensions, with relations from the tensor's manager. `coordinates` fixes
// the output set.

[[nodiscard]] SparseTensor conv(const Context& ctx, const SparseTensor& x, const Array& weight,
                                const Array& bias = {}, const KernelSpec& spec = {},
                                const std::optional<CoordinateSet>& coordinates = std::nullopt,
                                std::int64_t groups = 1);
[[nodiscard]] SparseTensor subm_conv(const Context& ctx, const SparseTensor& x, const Array& weight,
                                     const Array& bias = {}, const KernelSpec& spec = {},
                                     std::int64_t groups = 1);
[[nodiscard]] SparseTensor conv_transpose(
    const Context& ctx, const SparseTensor& x, const Array& weight, const Array& bias = {},
    const KernelSpec& spec = {.size = 2, .stride = 2},
    const std::optional<CoordinateSet>& coordinates = std::nullopt, std::int64_t groups = 1);
[[nodiscard]] SparseTensor generative_conv_transpose(
    const Context& ctx, const SparseTensor& x, const Array& weight, const Array& bias = {},
    const KernelSpec& spec = {.size = 2, .stride = 2}, std::int64_t groups = 1);

}  // namespace voxlace
