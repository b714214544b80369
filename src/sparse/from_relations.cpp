#include "backends/pooling.h"
#include "core/arithmetic.h"
#include "sparse/indices.h"
#include "voxlace/neighbors.h"

namespace voxlace {

KernelCsr KernelRelation::to_csr(const Context& ctx) const {
  const KernelEdges listed = edges(ctx);
  const std::int64_t count = listed.in_rows.rows();
  Checks(ctx, "to_csr").that(fits_int32(count), count, " edges are too many for int32 offsets");
  const Array indptr = ctx.empty({n_out() + 1}, DType::int32);
  backend_of(ctx).pooling.row_starts(ctx, listed.out_rows, indptr);
  const Shape shape{n_out(), n_in()};
  const Array ones = sparse::full(ctx, {count}, 1, DType::float32);
  return {indptr, listed.in_rows, listed.kernel_ids, shape,
          CSR(ctx, indptr, listed.in_rows, ones, shape)};
}

CSR NeighborRelation::to_csr(const Context& ctx) const {
  check(ctx);
  const Array ones = sparse::full(ctx, distances().shape(), 1, distances().dtype());
  return {ctx, row_offsets(), edges().source_rows, ones, {n_query(), n_source()}};
}

}  // namespace voxlace
