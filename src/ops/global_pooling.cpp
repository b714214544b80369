#include "backends/pooling.h"
#include "coords/faults.h"
#include "core/checks.h"
#include "voxlace/pooling.h"

namespace voxlace {
namespace {

ReducedRows reduce_items(const Context& ctx, const CoordinateSet& set, const Array& feats,
                         PoolMode mode, std::optional<std::int64_t> batch_size) {
  const Checks check(ctx, "global_pool");
  check.device("the set", set.device());
  check.features("feats", feats, set.rows());
  const PoolingKernels& kernels = backend_of(ctx).pooling;
  if (!batch_size) batch_size = count_batch_items(ctx, set);
  check.row_count("batch_size", *batch_size);
  const Shape shape{*batch_size, feats.cols()};
  ReducedRows out{ctx.result(shape, feats.dtype()),
                  mode == PoolMode::max ? ctx.empty(shape, DType::int32) : Array()};
  const FaultLogs logs = require_items(ctx, set, *batch_size, check.where(), "batch_size");
  if (out.values.size() > 0) kernels.reduce_items(ctx, set.coords(), packed(ctx, feats), mode, out);
  spoil(ctx, logs, out.values);
  return out;
}

/// `broadcast` of checked arguments, in which an item without values reads zeros.
Array spread(const Context& ctx, const CoordinateSet& set, const Array& values, BroadcastMode mode,
             const Array& feats, const FaultLogs& logs) {
  Array out = ctx.result({set.rows(), values.cols()}, values.dtype());
  backend_of(ctx).pooling.broadcast(ctx, set.coords(), packed(ctx, values), mode,
                                    packed(ctx, feats), out);
  spoil(ctx, logs, out);
  return out;
}

}  // namespace

std::int64_t count_batch_items(const Context& ctx, const CoordinateSet& set) {
  Checks(ctx, "global_pool").device("the set", set.device());
  set.check(ctx);
  const std::int64_t items = backend_of(ctx).pooling.count_items(ctx, set.coords());
  remember_items(set, items);
  return items;
}

Array global_pool(const Context& ctx, const CoordinateSet& set, const Array& feats, PoolMode mode,
                  std::optional<std::int64_t> batch_size) {
  return reduce_items(ctx, set, feats, mode, batch_size).values;
}

ReducedRows global_max_pool_with_winners(const Context& ctx, const CoordinateSet& set,
                                         const Array& feats,
                                         std::optional<std::int64_t> batch_size) {
  return reduce_items(ctx, set, feats, PoolMode::max, batch_size);
}

Array broadcast(const Context& ctx, const CoordinateSet& set, const Array& values,
                BroadcastMode mode, const Array& feats) {
  const Checks check(ctx, "broadcast");
  check.device("the set", set.device());
  check.features("values", values);
  const bool reads_feats = mode != BroadcastMode::copy;
  if (reads_feats) {
    check.features("feats", feats, set.rows());
    check.dtype("values", values, feats.dtype());
    check.shape("values", values, {values.rows(), feats.cols()});
  }
  return spread(ctx, set, values, mode, reads_feats ? feats : Array(),
                require_items(ctx, set, values.rows(), check.where(), "values"));
}

Array zero_padding(const Context& ctx, const CoordinateSet& set, const Array& feats) {
  const Checks check(ctx, "zero_padding");
  check.device("the set", set.device());
  check.features("feats", feats, set.rows());
  return spread(ctx, set, feats.slice(0, 0, 0), BroadcastMode::add, feats, set.data().logs);
}

}  // namespace voxlace
