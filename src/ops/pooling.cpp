#include "voxlace/pooling.h"

#include "backends/pooling.h"
#include "core/checks.h"
#include "ops/over_relations.h"
#include "voxlace/size_limits.h"

namespace voxlace {
namespace {

void check_input(const Checks& check, const KernelRelation& relation, std::string_view name,
                 const Array& feats) {
  check.device("the relation", relation.device());
  check.features(name, feats, relation.n_in());
  check.that(feats.cols() <= kMaxChannels, name, " has ", feats.cols(),
             " channels, above the limit of ", kMaxChannels, " (kMaxChannels)");
}

SparseTensor apply(const Context& ctx, const KernelRelation& relation, const SparseTensor& x,
                   PoolMode mode, const Array& tap_weights = {}) {
  return {relation.output(), pool_features(ctx, relation, x.feats(), mode, tap_weights),
          x.coord_manager()};
}

}  // namespace

Array reduce_taps(const Context& ctx, const KernelRelation& relation, const Array& feats,
                  const TapReduction& reduction) {
  Array out = ctx.result({relation.n_out(), feats.cols()}, feats.dtype());
  if (out.size() > 0)
    backend_of(ctx).taps.reduce(ctx, relation, packed(ctx, feats), reduction, out);
  spoil(ctx, relation, out);
  return out;
}

Array pool_features(const Context& ctx, const KernelRelation& relation, const Array& feats,
                    PoolMode mode, const Array& tap_weights) {
  const Checks check(ctx, "pool");
  check_input(check, relation, "feats", feats);
  if (tap_weights.defined()) {
    check.that(mode != PoolMode::max, "a maximum takes no tap_weights");
    check.floats("tap_weights", tap_weights);
    check.shape("tap_weights", tap_weights, {relation.n_kernels()});
  }
  return reduce_taps(ctx, relation, feats,
                     {.rule = mode == PoolMode::max ? TapRule::max : TapRule::sum,
                      .is_average = mode == PoolMode::avg,
                      .weights = packed(ctx, tap_weights, accumulator_of(feats.dtype()))});
}

ReducedRows max_pool_with_winners(const Context& ctx, const KernelRelation& relation,
                                  const Array& feats) {
  check_input(Checks(ctx, "pool"), relation, "feats", feats);
  const Array winners = ctx.result({relation.n_out(), feats.cols()}, DType::int32);
  return {reduce_taps(ctx, relation, feats, {.rule = TapRule::argmax, .winners = winners}),
          winners};
}

Array max_pool_grad(const Context& ctx, const KernelRelation& relation, const Array& grad,
                    const Array& winners) {
  const Checks check(ctx, "max_pool_grad");
  check_input(check, relation.T(), "grad", grad);
  check.dtype("winners", winners, DType::int32);
  check.shape("winners", winners, grad.shape());
  return reduce_taps(ctx, relation.T(), grad,
                     {.rule = TapRule::route, .winners = packed(ctx, winners)});
}

KernelSpec tent_kernel(const Axes& stride) {
  const Checks check(Device::cpu(), "trilinear_upsample");
  KernelSpec spec{.size = {}, .stride = stride};
  for (const std::int32_t step : stride) {
    check.that(step >= 1 && step <= kMaxTaps, "stride must be from 1 to ", kMaxTaps,
               " (kMaxTaps) on every axis, but is ", stride);
    spec.size.push_back(2 * step - 1);
  }
  return spec;
}

Array tent_weights(const Context& ctx, const Axes& stride) {
  const KernelSpec spec = tent_kernel(stride).spelled_out(stride.size(), "trilinear_upsample");
  std::int64_t taps = 1;
  for (const std::int32_t size : spec.size) taps *= size;
  Array weights = ctx.empty({taps}, DType::float64);
  backend_of(ctx).pooling.tent_weights(ctx, stride, weights);
  return weights;
}

SparseTensor pool(const Context& ctx, const SparseTensor& x, PoolMode mode,
                  const KernelSpec& spec) {
  return apply(ctx, x.coord_manager().kernel_relation(ctx, x.coord_key(), spec), x, mode);
}

SparseTensor pool_transpose(const Context& ctx, const SparseTensor& x,
                            const std::optional<CoordinateSet>& target, const KernelSpec& spec,
                            PoolMode mode) {
  return apply(ctx, relation_to_finer(ctx, x, spec, target), x, mode);
}

SparseTensor trilinear_upsample(const Context& ctx, const SparseTensor& x,
                                const std::optional<CoordinateSet>& target, const Axes& stride) {
  const KernelRelation relation = relation_to_finer(ctx, x, tent_kernel(stride), target);
  return apply(ctx, relation, x, PoolMode::avg, tent_weights(ctx, relation.spec().stride));
}

}  // namespace voxlace
