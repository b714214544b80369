#include "backends/cpu/convolution.h"
#include "ops/over_relations.h"

// A convolution with wide groups is a dense one for each group. One with narrow groups is a sum of
// depthwise ones, for each place that an input channel can have in its group.

namespace voxlace {
namespace {

constexpr std::int64_t kWidestNarrowGroup = 4;

bool are_narrow(std::int64_t in_width, std::int64_t groups) {
  return in_width <= kWidestNarrowGroup && in_width < groups;
}

/// One of `groups` equal runs of the last axis.
Array group_of(const Array& array, std::int64_t group, std::int64_t groups) {
  if (!array.defined()) return array;
  const std::int64_t width = array.shape().back() / groups;
  return array.slice(array.rank() - 1, group * width, (group + 1) * width);
}

/// (N, out_channels) of `dtype`: for each output channel, the input at `place` in its group.
Array spread(const Context& ctx, const Array& feats, std::int64_t place, std::int64_t groups,
             std::int64_t out_channels, DType dtype) {
  const Array first = feats.slice(1, place, place + 1);
  const Shape& steps = feats.strides();
  const Array repeated(first.address(), feats.dtype(),
                       {feats.rows(), groups, out_channels / groups}, feats.device(), feats.owner(),
                       {steps[0], steps[1] * (feats.cols() / groups), 0});
  return packed(ctx, repeated, dtype).reshaped({feats.rows(), out_channels});
}

Array convolve_narrow(const Context& ctx, const KernelRelation& relation, const Array& feats,
                      const Array& weight, const Array& bias, std::int64_t groups) {
  const std::int64_t places = weight.shape()[1];
  const DType sum_type = accumulator_of(feats.dtype());
  const DType type = places == 1 ? feats.dtype() : sum_type;
  const Array rounded_weight = packed(ctx, weight, feats.dtype());
  Array sum;
  for (std::int64_t place = 0; place < places; ++place) {
    const Array term =
        reduce_taps(ctx, relation, spread(ctx, feats, place, groups, weight.shape()[2], type),
                    {.rule = TapRule::depthwise,
                     .weights = packed(ctx, rounded_weight.slice(1, place, place + 1), type),
                     .bias = place == 0 ? packed(ctx, bias, sum_type) : Array()});
    sum = place == 0 ? term : elementwise(ctx, sum, {.residual = term});
  }
  if (type == feats.dtype()) return sum;
  Array out = ctx.result(sum.shape(), feats.dtype());
  copy_into(ctx, sum, out);
  return out;
}

}  // namespace

Array convolve_groups(const Context& ctx, const KernelRelation& relation, const Array& feats,
                      const Array& weight, const Array& bias, std::int64_t groups) {
  if (are_narrow(weight.shape()[1], groups))
    return convolve_narrow(ctx, relation, feats, weight, bias, groups);
  Array out = ctx.result({relation.n_out(), weight.shape()[2]}, feats.dtype());
  if (!ctx.device().is_cuda() && !ctx.is_reference() && feats.size() > 0 && out.size() > 0 &&
      cpu::takes_groups_together(feats.dtype())) {
    cpu::forward_groups(ctx, relation, feats, weight, bias, groups, out);
    spoil(ctx, relation, out);
    return out;
  }
  for (std::int64_t group = 0; group < groups; ++group) {
    copy_into(ctx,
              convolve(ctx, relation, group_of(feats, group, groups),
                       group_of(weight, group, groups), group_of(bias, group, groups)),
              group_of(out, group, groups));
  }
  return out;
}

void convolve_groups_weight_grad(const Context& ctx, const KernelRelation& relation,
                                 const Array& feats, const Array& grad, std::int64_t groups,
                                 const Array& out) {
  const std::int64_t places = out.shape()[1];
  if (!are_narrow(places, groups)) {
    for (std::int64_t group = 0; group < groups; ++group) {
      copy_into(ctx,
                convolve_weight_grad(ctx, relation, group_of(feats, group, groups),
                                     group_of(grad, group, groups), out.dtype()),
                group_of(out, group, groups));
    }
    return;
  }
  const Array packed_grad = packed(ctx, grad);
  const Array sums = ctx.empty({out.rows(), grad.cols()}, accumulator_of(feats.dtype()));
  for (std::int64_t place = 0; place < places; ++place) {
    backend_of(ctx).taps.depthwise_weight_grad(
        ctx, relation, spread(ctx, feats, place, groups, grad.cols(), feats.dtype()), packed_grad,
        sums);
    copy_into(ctx, sums.reshaped({out.rows(), 1, grad.cols()}), out.slice(1, place, place + 1));
  }
}

}  // namespace voxlace
