#include "voxlace/rows.h"

#include "backends/backend.h"
#include "coords/faults.h"
#include "core/checks.h"

namespace voxlace {
namespace {

/// `map` as kernels take it for values of `dtype`.
RowMap prepared(const Context& ctx, const Checks& check, const RowMap& map, DType dtype) {
  check.dtype("index", map.index, DType::int32);
  const int rank = map.index.rank();
  check.that(rank == 1 || rank == 2, "index must have shape (M,) or (M, J), not ",
             map.index.shape());
  check.row_count("the size of index", map.index.size());
  check.row_count("source_rows", map.source_rows);
  if (map.weights.defined()) {
    check.floats("weights", map.weights);
    check.shape("weights", map.weights, map.index.shape());
  }
  return {packed(ctx, map.index).reshaped({map.index.rows(), rank == 2 ? map.index.cols() : 1}),
          map.source_rows, packed(ctx, map.weights, accumulator_of(dtype))};
}

}  // namespace

void RowMap::check(const Context& ctx) const {
  if (!faults) return;
  for (const FaultLog& log : faults->logs) log.check(ctx);
}

Array gather_rows(const Context& ctx, const RowMap& map, const Array& values) {
  const Checks check(ctx, "gather_rows");
  check.features("feats", values, map.source_rows);
  const RowMap reads = prepared(ctx, check, map, values.dtype());
  Array out = ctx.result({reads.index.rows(), values.cols()}, values.dtype());
  backend_of(ctx).arrays.gather_rows(ctx, reads, packed(ctx, values), out);
  spoil(ctx, map, out);
  return out;
}

ReducedRows reduce_rows(const Context& ctx, const RowMap& map, const Array& values,
                        Reduction reduction) {
  const Checks check(ctx, "reduce_rows");
  check.floats("feats", values);
  const RowMap reads = prepared(ctx, check, map, values.dtype());
  check.features("feats", values, reads.index.rows());
  check.that(reduction == Reduction::sum || !map.weights.defined(), "only a sum takes weights");
  const Shape shape{map.source_rows, values.cols()};
  const bool selects = reduction == Reduction::max || reduction == Reduction::first;
  ReducedRows out{ctx.result(shape, values.dtype()),
                  selects ? ctx.result(shape, DType::int32) : Array()};
  backend_of(ctx).arrays.reduce_rows(ctx, reads, packed(ctx, values), reduction, out);
  spoil(ctx, map, out.values);
  return out;
}

}  // namespace voxlace
