#include "voxlace/relation.h"

#include "backends/backend.h"
#include "core/checks.h"

namespace voxlace {

const CoordinateSet& KernelRelation::input() const {
  return fine_to_coarse_ ? data_->fine : data_->coarse;
}

const CoordinateSet& KernelRelation::output() const {
  return fine_to_coarse_ ? data_->coarse : data_->fine;
}

std::int64_t KernelRelation::n_kernels() const { return data_->taps; }

const KernelSpec& KernelRelation::spec() const { return data_->spec; }

const std::vector<std::int32_t>& KernelRelation::offsets() const { return data_->offsets; }

std::size_t KernelRelation::bytes() const { return data_->layout->bytes(); }

void KernelRelation::check(const Context& ctx) const {
  input().check(ctx);
  if (output() != input()) output().check(ctx);
}

KernelEdges KernelRelation::edges(const Context& ctx) const {
  Checks(ctx, "edges").device("the relation", device());
  check(ctx);
  const Backend& backend = backend_of(ctx);
  const Array neighbors = ctx.empty({n_out(), n_kernels()}, DType::int32);
  backend.device.fill_bytes(ctx, neighbors, 0xff);
  backend.relations.scatter_neighbors(ctx, *this, neighbors);
  return backend.arrays.list_edges(ctx, neighbors);
}

}  // namespace voxlace
