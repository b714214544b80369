#include "voxlace/layers.h"

#include <cmath>

#include "backends/rowwise_kernels.h"
#include "core/checks.h"
#include "ops/over_relations.h"

namespace voxlace {
namespace {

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
  check_norm(check, norm, feats.cols());
}

void check_norm(const Checks& check, const Norm& norm, std::int64_t channels) {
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
