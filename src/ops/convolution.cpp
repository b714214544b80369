#include "voxlace/convolution.h"

#include "backends/host/folding.h"
#include "ops/over_relations.h"
#include "voxlace/folding.h"
#include "voxlace/layers.h"
#include "voxlace/size_limits.h"

namespace voxlace {
namespace {

void check_parameter_type(const Checks& check, std::string_view name, DType dtype,
                          DType feature_dtype) {
  if (dtype != feature_dtype && dtype != accumulator_of(feature_dtype)) {
    fail<TypeError>(check.where(), name, " is ", dtype, ", but the features are ", feature_dtype,
                    "; convert one of them");
  }
}

void check_channels(const Checks& check, std::int64_t channels) {
  check.that(channels >= 1 && channels <= kMaxChannels, "a convolution has 1 to ", kMaxChannels,
             " channels (kMaxChannels), not ", channels);
}

void check_bias(const Checks& check, const Array& bias, std::int64_t channels,
                DType feature_dtype) {
  if (!bias.defined()) return;
  check.floats("bias", bias);
  check_parameter_type(check, "bias", bias.dtype(), feature_dtype);
  check.shape("bias", bias, {channels});
}

void check_input(const Checks& check, const KernelRelation& relation, const Array& feats,
                 std::int64_t taps, std::int64_t in_channels) {
  check.device("the relation", relation.device());
  check.features("feats", feats, relation.n_in());
  check.that(taps == relation.n_kernels(), "weight has ", taps, " taps, but the relation has ",
             relation.n_kernels());
  check.that(in_channels == feats.cols(), "weight takes ", in_channels,
             " input channels, but feats has shape ", feats.shape());
}

void check_groups(const Checks& check, std::int64_t groups, std::int64_t in_channels,
                  std::int64_t out_channels) {
  check.that(groups >= 1 && in_channels % groups == 0 && out_channels % groups == 0,
             "groups must be positive and divide the ", in_channels, " input and ", out_channels,
             " output channels, but is ", groups);
}

PackedWeight to_be_packed(const Context& ctx, const Array& taps, DType feature_dtype) {
  return {
      {}, {}, taps.shape()[0], taps.shape()[1], taps.shape()[2], feature_dtype, ctx.is_reference()};
}

PackedWeight pack_taps(const Context& ctx, const Array& taps, const Array& bias,
                       DType feature_dtype, const Norm& norm) {
  PackedWeight out = to_be_packed(ctx, taps, feature_dtype);
  const UnpackedLayer layer{taps, bias, norm};
  backend_of(ctx).convolution.pack(ctx, {&layer, 1}, {&out, 1});
  return out;
}

std::vector<PackedWeight> prepared(const Context& ctx, std::span<const UnpackedLayer> layers,
                                   DType feature_dtype, bool may_borrow) {
  const Checks check(ctx, "convolve");
  const ConvolutionKernels& kernels = backend_of(ctx).convolution;
  std::vector<PackedWeight> out;
  std::vector<UnpackedLayer> left;
  std::vector<PackedWeight> copies;
  for (const auto& [weight, bias, norm] : layers) {
    const Array taps = checked_weight(ctx, check, weight, bias, feature_dtype);
    const bool has_norm =
        norm.weight.defined() || norm.bias.defined() || norm.mean.defined() || norm.var.defined();
    if (has_norm) check_fixed_norm(check, norm, taps.shape()[2]);
    PackedWeight& own = out.emplace_back(to_be_packed(ctx, taps, feature_dtype));
    if (may_borrow && !has_norm && kernels.borrow(ctx, taps, bias, own)) continue;
    left.push_back({taps, bias, norm});
    copies.push_back(own);
  }
  if (!left.empty()) kernels.pack(ctx, left, copies);
  auto copy = copies.begin();
  for (PackedWeight& own : out) {
    if (!own.values.defined()) own = std::move(*copy++);
  }
  return out;
}

SparseTensor apply(const Context& ctx, const KernelRelation& relation, const SparseTensor& x,
                   const Array& weight, const Array& bias, std::int64_t groups) {
  return {relation.output(), convolve(ctx, relation, x.feats(), weight, bias, groups),
          x.coord_manager()};
}

}  // namespace

Array taps_first(const Context& ctx, const Checks& check, const Array& weight) {
  if (weight.rank() == 3) return weight;
  check.that(weight.rank() >= 2 + kMinDims && weight.rank() <= 2 + kMaxDims,
             "weight must have shape (K, C_in, C_out) or (C_out, *kernel_size, C_in), not ",
             weight.shape());
  std::int64_t taps = 1;
  for (int axis = 1; axis + 1 < weight.rank(); ++axis) taps *= weight.shape()[axis];
  return packed(ctx, weight)
      .reshaped({weight.rows(), taps, weight.shape().back()})
      .swapaxes(0, 1)
      .swapaxes(1, 2);
}

Array checked_weight(const Context& ctx, const Checks& check, const Array& weight,
                     const Array& bias, DType feature_dtype) {
  check.floats("weight", weight);
  check_parameter_type(check, "weight", weight.dtype(), feature_dtype);
  Array taps = taps_first(ctx, check, weight);
  check.that(taps.rows() >= 1 && taps.rows() <= kMaxTaps, "weight must have 1 to ", kMaxTaps,
             " taps (kMaxTaps), but has shape ", weight.shape());
  check_channels(check, taps.shape()[1]);
  check_channels(check, taps.shape()[2]);
  check_bias(check, bias, taps.shape()[2], feature_dtype);
  return taps;
}

KernelRelation relation_to_finer(const Context& ctx, const SparseTensor& x, const KernelSpec& spec,
                                 const std::optional<CoordinateSet>& target) {
  const CoordinateManager& manager = x.coord_manager();
  if (!target) return manager.transposed_kernel_relation(ctx, x.coord_key(), spec);
  return manager.target_kernel_relation(ctx, manager.insert(*target), x.coord_key(), spec).T();
}

PackedWeight pack_weight(const Context& ctx, const Array& weight, const Array& bias,
                         DType feature_dtype) {
  const Array taps = checked_weight(ctx, Checks(ctx, "convolve"), weight, bias, feature_dtype);
  return pack_taps(ctx, taps, bias, feature_dtype, {});
}

PackedWeight borrow_weight(const Context& ctx, const Array& weight, const Array& bias,
                           DType feature_dtype) {
  const Array taps = checked_weight(ctx, Checks(ctx, "convolve"), weight, bias, feature_dtype);
  PackedWeight out = to_be_packed(ctx, taps, feature_dtype);
  if (backend_of(ctx).convolution.borrow(ctx, taps, bias, out)) return out;
  return pack_taps(ctx, taps, bias, feature_dtype, {});
}

PackedWeight pack_weight(const Context& ctx, const Array& weight, const Array& bias,
                         DType feature_dtype, const Norm& norm) {
  const Checks check(ctx, "convolve");
  const Array taps = checked_weight(ctx, check, weight, bias, feature_dtype);
  check_fixed_norm(check, norm, taps.shape()[2]);
  return pack_taps(ctx, taps, bias, feature_dtype, norm);
}

std::vector<PackedWeight> pack_weights(const Context& ctx, std::span<const UnpackedLayer> layers,
                                       DType feature_dtype) {
  return prepared(ctx, layers, feature_dtype, /*may_borrow=*/false);
}

std::vector<PackedWeight> borrow_weights(const Context& ctx, std::span<const UnpackedLayer> layers,
                                         DType feature_dtype) {
  return prepared(ctx, layers, feature_dtype, /*may_borrow=*/true);
}

std::pair<Array, Array> fold_norm(const Array& weight, const Array& bias, const Norm& norm) {
  const Context ctx;
  const Checks check(ctx, "fold_norm");
  check.floats("weight", weight);
  check.that(weight.rank() > 0, "weight needs an axis of channels");
  const std::int64_t channels = weight.shape().back();
  check_channels(check, channels);
  if (bias.defined()) {
    check.floats("bias", bias);
    check.shape("bias", bias, {channels});
  }
  check_fixed_norm(check, norm, channels);
  return host::folded(ctx, weight, packed(ctx, bias, DType::float64), norm, DType::float64);
}

Array convolve(const Context& ctx, const KernelRelation& relation, const Array& feats,
               const Array& weight, const Array& bias, std::int64_t groups) {
  const Checks check(ctx, "convolve");
  check.floats("feats", feats);
  const KernelSpec& spec = relation.spec();
  if (weight.rank() > 3 && spec.offsets.empty()) {
    check.that(Shape(weight.shape().begin() + 1, weight.shape().end() - 1) ==
                   Shape(spec.size.begin(), spec.size.end()),
               "weight has shape ", weight.shape(), ", but the kernel's size is ", spec.size);
  }
  const Array taps = checked_weight(ctx, check, weight, bias, feats.dtype());
  if (groups == 1) {
    check_input(check, relation, feats, taps.rows(), taps.shape()[1]);
    return convolve(ctx, relation, feats, borrow_weight(ctx, taps, bias, feats.dtype()));
  }
  check.features("feats", feats);
  check_channels(check, feats.cols());
  check_groups(check, groups, feats.cols(), taps.shape()[2]);
  check_input(check, relation, feats, taps.rows(), taps.shape()[1] * groups);
  return convolve_groups(ctx, relation, feats, taps, bias, groups);
}

void check_convolution(const Context& ctx, const KernelRelation& relation, const Array& feats,
                       const PackedWeight& weight) {
  const Checks check(ctx, "convolve");
  check_input(check, relation, feats, weight.taps, weight.in_channels);
  check.array("weight", weight.values);
  check.dtype("feats", feats, weight.dtype);
  check.that(weight.for_reference == ctx.is_reference(), "weight was packed for another back end");
}

Array convolve(const Context& ctx, const KernelRelation& relation, const Array& feats,
               const PackedWeight& weight, const Epilogue& epilogue) {
  check_convolution(ctx, relation, feats, weight);
  const Checks check(ctx, "convolve");
  const Shape shape{relation.n_out(), weight.out_channels};
  const Epilogue steps = checked_epilogue(ctx, check, epilogue, shape, feats.dtype());
  Array out = ctx.result(shape, feats.dtype());
  if (out.size() > 0)
    backend_of(ctx).convolution.forward(ctx, relation, packed(ctx, feats), weight, steps, out);
  spoil(ctx, relation, out);
  return out;
}

Array convolve_weight_grad(const Context& ctx, const KernelRelation& relation, const Array& feats,
                           const Array& grad, std::optional<DType> dtype, std::int64_t groups) {
  const Checks check(ctx, "convolve_weight_grad");
  check.device("the relation", relation.device());
  check.features("feats", feats, relation.n_in());
  check.features("grad", grad, relation.n_out());
  check.dtype("grad", grad, feats.dtype());
  check_channels(check, feats.cols());
  check_channels(check, grad.cols());
  check_groups(check, groups, feats.cols(), grad.cols());
  const DType out_dtype = dtype.value_or(feats.dtype());
  check_parameter_type(check, "dtype", out_dtype, feats.dtype());

  Array out = ctx.result({relation.n_kernels(), feats.cols() / groups, grad.cols()}, out_dtype);
  if (feats.size() == 0 || grad.size() == 0) {
    backend_of(ctx).device.fill_bytes(ctx, out, 0);
  } else if (groups > 1) {
    convolve_groups_weight_grad(ctx, relation, feats, grad, groups, out);
  } else {
    backend_of(ctx).convolution.weight_grad(ctx, relation, packed(ctx, feats), packed(ctx, grad),
                                            out);
  }
  spoil(ctx, relation, out);
  return out;
}

SparseTensor conv(const Context& ctx, const SparseTensor& x, const Array& weight, const Array& bias,
                  const KernelSpec& spec, const std::optional<CoordinateSet>& coordinates,
                  std::int64_t groups) {
  const CoordinateManager& manager = x.coord_manager();
  return apply(ctx,
               coordinates ? manager.target_kernel_relation(ctx, x.coord_key(),
                                                            manager.insert(*coordinates), spec)
                           : manager.kernel_relation(ctx, x.coord_key(), spec),
               x, weight, bias, groups);
}

SparseTensor subm_conv(const Context& ctx, const SparseTensor& x, const Array& weight,
                       const Array& bias, const KernelSpec& spec, std::int64_t groups) {
  return apply(ctx, x.coord_manager().submanifold_kernel_relation(ctx, x.coord_key(), spec), x,
               weight, bias, groups);
}

SparseTensor conv_transpose(const Context& ctx, const SparseTensor& x, const Array& weight,
                            const Array& bias, const KernelSpec& spec,
                            const std::optional<CoordinateSet>& coordinates, std::int64_t groups) {
  return apply(ctx, relation_to_finer(ctx, x, spec, coordinates), x, weight, bias, groups);
}

SparseTensor generative_conv_transpose(const Context& ctx, const SparseTensor& x,
                                       const Array& weight, const Array& bias,
                                       const KernelSpec& spec, std::int64_t groups) {
  return apply(ctx, x.coord_manager().generative_relation(ctx, x.coord_key(), spec), x, weight,
               bias, groups);
}

}  // namespace voxlace
