#include "voxlace/group_norm.h"

#include "backends/pooling.h"
#include "coords/faults.h"
#include "core/checks.h"

namespace voxlace {

Array group_norm(const Context& ctx, const CoordinateSet& set, const Array& feats,
                 std::int64_t groups, std::int64_t batch_size, const Norm& norm) {
  const Checks check(ctx, "group_norm");
  check.device("the set", set.device());
  check.features("feats", feats, set.rows());
  check_norm(feats, norm, check.where());
  check.that(!norm.mean.defined() && !norm.var.defined(), "only batch_norm takes mean and var");
  check.that(groups > 0 && feats.cols() % groups == 0, "groups must be positive and divide ",
             feats.cols(), " channels, but is ", groups);
  check.row_count("batch_size", batch_size);
  Array out = ctx.result(feats.shape(), feats.dtype());
  const FaultLogs logs = require_items(ctx, set, batch_size, check.where(), "batch_size");
  const DType wide = accumulator_of(feats.dtype());
  if (out.size() > 0) {
    backend_of(ctx).pooling.normalize_items(ctx, set.coords(), packed(ctx, feats), batch_size,
                                            groups,
                                            {.weight = packed(ctx, norm.weight, wide),
                                             .bias = packed(ctx, norm.bias, wide),
                                             .eps = norm.eps},
                                            out);
  }
  spoil(ctx, logs, out);
  return out;
}

}  // namespace voxlace
