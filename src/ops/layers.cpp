#include "voxlace/layers.h"

#include <cmath>

#include "backends/rowwise_kernels.h"
#include "core/checks.h"
#include "ops/over_relations.h"

namespace voxlace {
namespace {

void check_arrays(const Checks& check, const Norm& norm, std::int64_t channels) {
  const auto per_channel = [&](std::string_view name, const Array& values) {
    if (!values.defined()) return;
    check.floats(name, values);
    check.shape(name, values, {channels});
  };
  per_channel("weight", norm.weight);
  per_channel("bias", norm.bias);
  per_channel("mean", norm.mean);
  per_channel("var", norm.var);
  check.that(norm.eps > 0 && std::isfinite(norm.eps), "eps must be positive and finite, but is ",
             norm.eps);
}

Array normalized(const Context& ctx, NormKind kind, std::string_view where, const Array& feats,
                 const Norm& norm, const Array& active_rows) {
  const Checks check(ctx, where);
  check.array("feats", feats);
  check_norm(feats, norm, where);
  check.that(kind == NormKind::batch || (!norm.mean.defined() && !norm.var.defined()),
             "only batch_norm takes mean and var");
  check.active_rows(active_rows);
  const Norm prepared{packed(ctx, norm.weight), packed(ctx, norm.bias), packed(ctx, norm.mean),
                      packed(ctx, norm.var), norm.eps};
  Array out = ctx.result(feats.shape(), feats.dtype());
  backend_of(ctx).rowwise.normalize(ctx, kind, packed(ctx, feats), prepared, active_rows, out);
  spoil(ctx, require_active_rows(ctx, active_rows, feats.rows(), where, "row"), out);
  return out;
}

Array with_epilogue(const Context& ctx, const Array& feats, const Epilogue& epilogue,
                    bool in_place) {
  const Checks check(ctx, "apply_epilogue");
  check.features("feats", feats);
  check.that(epilogue.norm.defined(), "the epilogue needs a norm");
  const Epilogue steps = checked_epilogue(ctx, check, epilogue, feats.shape(), feats.dtype());
  Array out = in_place ? feats : ctx.result(feats.shape(), feats.dtype());
  backend_of(ctx).rowwise.apply_epilogue(ctx, packed(ctx, feats), steps, out);
  return out;
}

}  // namespace

void check_linear(const Array& feats, const Array& weight) {
  const Checks check(feats.device(), "linear");
  check.features("feats", feats);
  check.floats("weight", weight);
  check.that(weight.rank() == 2 && weight.cols() == feats.cols(), "weight must have shape (C_out, ",
             feats.cols(), "), not ", weight.shape());
}

SparseTensor linear_layer(const Context& ctx, const SparseTensor& x, const Array& weight,
                          const Array& bias) {
  check_linear(x.feats(), weight);
  const Array one_tap = packed(ctx, weight).reshaped({1, weight.rows(), weight.cols()});
  return subm_conv(ctx, x, one_tap.swapaxes(1, 2), bias, {.size = 1});
}

void check_norm(const Array& feats, const Norm& norm, std::string_view where) {
  const Checks check(feats.device(), where);
  check.features("feats", feats);
  check_arrays(check, norm, feats.cols());
}

void check_fixed_norm(const Checks& check, const Norm& norm, std::int64_t channels) {
  check.that(norm.mean.defined() && norm.var.defined(), "the norm needs a mean and a variance");
  check_arrays(check, norm, channels);
}

Epilogue checked_epilogue(const Context& ctx, const Checks& check, const Epilogue& epilogue,
                          const Shape& shape, DType dtype) {
  if (epilogue.residual.defined()) {
    check.dtype("residual", epilogue.residual, dtype);
    check.shape("residual", epilogue.residual, shape);
  }
  if (epilogue.norm.defined()) {
    check.dtype("norm", epilogue.norm, accumulator_of(dtype));
    check.shape("norm", epilogue.norm, {3, shape[1]});
    check.that(epilogue.norm.strides() == Shape{round_up(shape[1], kFactorStep), 1},
               "norm must be what norm_factors gave, and not a copy of it");
  }
  return {packed(ctx, epilogue.residual), epilogue.relu, epilogue.norm};
}

Array norm_factors(const Context& ctx, const Norm& norm, DType feature_dtype) {
  const Checks check(ctx, "batch_norm");
  const std::int64_t channels = norm.var.defined() ? norm.var.size() : 0;
  check_fixed_norm(check, norm, channels);
  check.that(channels > 0, "the norm has no channel");
  check.that(is_float(feature_dtype), "features are floats, not ", feature_dtype);
  Array out = empty_factors(ctx, channels, feature_dtype);
  backend_of(ctx).rowwise.norm_factors(ctx, norm, feature_dtype, out);
  return out;
}

Array apply_epilogue(const Context& ctx, const Array& feats, const Epilogue& epilogue) {
  return with_epilogue(ctx, feats, epilogue, false);
}

Array apply_epilogue_over(const Context& ctx, const Array& feats, const Epilogue& epilogue) {
  // The CPU's last vector of a row overlaps the one before, and would read what that wrote.
  const bool reads_once = ctx.device().is_cuda() || ctx.is_reference();
  return with_epilogue(ctx, feats, epilogue, reads_once && feats.is_packed());
}

Array batch_norm(const Context& ctx, const Array& feats, const Norm& norm,
                 const Array& active_rows) {
  return normalized(ctx, NormKind::batch, "batch_norm", feats, norm, active_rows);
}

Array layer_norm(const Context& ctx, const Array& feats, const Norm& norm) {
  return normalized(ctx, NormKind::layer, "layer_norm", feats, norm, {});
}

Array rms_norm(const Context& ctx, const Array& feats, const Norm& norm) {
  return normalized(ctx, NormKind::rms, "rms_norm", feats, norm, {});
}

}  // namespace voxlace
