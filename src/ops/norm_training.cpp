#include "voxlace/norm_training.h"

#include <cmath>

#include "backends/norm_training_kernels.h"
#include "core/checks.h"

namespace voxlace {
namespace {

void check_type(const Checks& check, std::string_view name, const Array& values,
                const Array& feats) {
  if (values.defined() && values.dtype() != feats.dtype())
    check.dtype(name, values, accumulator_of(feats.dtype()));
}

NormTraining checked(const Context& ctx, const Checks& check, const Array& feats,
                     const NormTraining& norm) {
  check.array("feats", feats);
  check_norm(feats, {.weight = norm.weight, .bias = norm.bias, .eps = norm.eps}, check.where());
  check_type(check, "weight", norm.weight, feats);
  check_type(check, "bias", norm.bias, feats);
  check.active_rows(norm.active_rows);
  return {packed(ctx, norm.weight), packed(ctx, norm.bias), norm.eps, norm.relu, norm.active_rows};
}

void check_running(const Checks& check, const Array& feats, const RunningStatistics& running) {
  check_norm(feats, {.mean = running.mean, .var = running.var}, check.where());
  for (const auto& [name, values] : {std::pair("mean", &running.mean), {"var", &running.var}}) {
    check_type(check, name, *values, feats);
    check.that(!values->defined() || values->is_packed(), name, " must be packed, to be updated");
  }
  if (running.batches.defined()) {
    check.dtype("batches", running.batches, DType::int64);
    check.that(running.batches.size() == 1, "batches must be one number, but has shape ",
               running.batches.shape());
  }
  check.that(std::isfinite(running.momentum), "momentum must be finite, but is ", running.momentum);
}

void check_factors(const Checks& check, const Array& feats, const Array& factors) {
  check.that(feats.cols() > 0, "feats has no channel");
  check.dtype("factors", factors, accumulator_of(feats.dtype()));
  check.shape("factors", factors, {feats.cols(), 4});
}

}  // namespace

TrainedNorm train_batch_norm(const Context& ctx, const Array& feats, const NormTraining& norm,
                             const RunningStatistics& running) {
  const Checks check(ctx, "train_batch_norm");
  const NormTraining prepared = checked(ctx, check, feats, norm);
  check_running(check, feats, running);
  check.that(feats.cols() > 0, "feats has no channel");
  TrainedNorm result{ctx.result(feats.shape(), feats.dtype()),
                     ctx.empty({feats.cols(), 4}, accumulator_of(feats.dtype()))};
  backend_of(ctx).norm_training.forward(ctx, packed(ctx, feats), prepared, running, result);
  return result;
}

Array repeat_batch_norm(const Context& ctx, const Array& feats, const NormTraining& norm,
                        const Array& factors) {
  const Checks check(ctx, "repeat_batch_norm");
  const NormTraining prepared = checked(ctx, check, feats, norm);
  check_factors(check, feats, factors);
  Array out = ctx.result(feats.shape(), feats.dtype());
  backend_of(ctx).norm_training.repeat(ctx, packed(ctx, feats), prepared, packed(ctx, factors),
                                       out);
  return out;
}

NormGrads batch_norm_grads(const Context& ctx, const Array& feats, const NormTraining& norm,
                           const Array& factors, const Array& grad) {
  const Checks check(ctx, "batch_norm_grads");
  const NormTraining prepared = checked(ctx, check, feats, norm);
  check_factors(check, feats, factors);
  check.dtype("grad", grad, feats.dtype());
  check.shape("grad", grad, feats.shape());
  const auto like = [&](const Array& array) {
    return array.defined() ? ctx.result(array.shape(), array.dtype()) : Array();
  };
  NormGrads result{like(feats), like(norm.weight), like(norm.bias)};
  backend_of(ctx).norm_training.backward(ctx, packed(ctx, feats), prepared, packed(ctx, factors),
                                         packed(ctx, grad), result);
  return result;
}

}  // namespace voxlace
