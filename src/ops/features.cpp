#include "voxlace/features.h"

#include "backends/backend.h"
#include "core/checks.h"

namespace voxlace {

void check_activation(const Activation& activation) {
  if (activation.kind != ActivationKind::softplus || activation.beta > 0) return;
  fail<ValueError>("softplus", "beta must be positive, but is ", activation.beta);
}

Array elementwise(const Context& ctx, const Array& feats, const Elementwise& steps) {
  const Checks check(ctx, "elementwise");
  check.features("feats", feats);
  check_activation(steps.activation);
  const auto per_channel = [&](std::string_view name, const Array& factors) {
    if (!factors.defined()) return factors;
    check.floats(name, factors);
    check.shape(name, factors, {feats.cols()});
    return packed(ctx, factors, accumulator_of(feats.dtype()));
  };
  if (steps.residual.defined()) {
    check.dtype("residual", steps.residual, feats.dtype());
    check.shape("residual", steps.residual, feats.shape());
  }
  const Elementwise prepared{per_channel("scale", steps.scale), per_channel("shift", steps.shift),
                             packed(ctx, steps.residual), steps.activation};
  Array out = ctx.result(feats.shape(), feats.dtype());
  backend_of(ctx).arrays.elementwise(ctx, packed(ctx, feats), prepared, out);
  return out;
}

Array relu_grad(const Context& ctx, const Array& result, const Array& grad) {
  const Checks check(ctx, "relu_grad");
  check.features("result", result);
  check.dtype("grad", grad, result.dtype());
  check.shape("grad", grad, result.shape());
  Array out = ctx.result(grad.shape(), grad.dtype());
  backend_of(ctx).arrays.relu_grad(ctx, packed(ctx, result), packed(ctx, grad), out);
  return out;
}

Array cat_channels(const Context& ctx, std::span<const Array> parts) {
  const Checks check(ctx, "cat");
  check.that(!parts.empty(), "there is nothing to concatenate");
  std::int64_t channels = 0;
  for (const Array& part : parts) {
    check.features("each part", part, parts.front().rows());
    check.dtype("each part", part, parts.front().dtype());
    channels += part.cols();
  }
  Array out = ctx.result({parts.front().rows(), channels}, parts.front().dtype());
  std::int64_t first = 0;
  for (const Array& part : parts) {
    copy_into(ctx, part, out.slice(1, first, first + part.cols()));
    first += part.cols();
  }
  return out;
}

Array softmax_channels(const Context& ctx, const Array& scores) {
  Checks(ctx, "softmax").features("scores", scores);
  Array out = ctx.result(scores.shape(), scores.dtype());
  backend_of(ctx).arrays.softmax(ctx, packed(ctx, scores), out);
  return out;
}

Array argmax_channels(const Context& ctx, const Array& scores, const Array& rows) {
  const Checks check(ctx, "argmax");
  check.features("scores", scores);
  if (rows.defined()) {
    check.dtype("rows", rows, DType::int32);
    check.that(rows.rank() == 1, "rows must have one axis, but has shape ", rows.shape());
  }
  Array labels = ctx.empty({rows.defined() ? rows.rows() : scores.rows()}, DType::int32);
  backend_of(ctx).arrays.argmax(ctx, packed(ctx, scores), packed(ctx, rows), labels);
  return labels;
}

}  // namespace voxlace
