#include "backends/neighbors.h"

#include "core/checks.h"
#include "relations/neighbor_builders.h"
#include "sparse/indices.h"

namespace voxlace {

std::int64_t NeighborRelation::n_source() const { return data_->n_source; }

const NeighborEdges& NeighborRelation::edges() const { return data_->edges; }

const Array& NeighborRelation::distances() const { return data_->distances; }

const Array& NeighborRelation::row_offsets() const { return data_->row_offsets; }

RowMap NeighborRelation::source_map() const {
  return {edges().source_rows, n_source(), {}, data_->faults};
}

std::int64_t NeighborRelation::count(const Context& ctx) const {
  const Checks checks(ctx, "NeighborRelation");
  checks.device("the relation", device());
  const std::int64_t capacity = distances().rows();
  if (!data_->found.defined()) return capacity;
  for (const FaultLog& log : data_->logs) log.check(ctx);
  const std::int64_t found = to_vector<std::int64_t>(ctx, data_->found)[0];
  check_edge_limit(checks, found);
  checks.that(found <= capacity, "overflow: the result has ", found, " edges, but capacity is ",
              capacity);
  return found;
}

CSR NeighborRelation::to_csr(const Context& ctx) const {
  check(ctx);
  const Array ones = sparse::full(ctx, distances().shape(), 1, distances().dtype());
  return {ctx, row_offsets(), edges().source_rows, ones, {n_query(), n_source()}};
}

void NeighborRelation::check(const Context& ctx) const { static_cast<void>(count(ctx)); }

std::size_t NeighborRelation::bytes() const {
  return row_offsets().bytes() + 3 * edges().source_rows.bytes() + distances().bytes();
}

NeighborRelation knn_relation(const Context& ctx, const SparseTensor& source,
                              const SparseTensor& query, const KnnOptions& options) {
  const CoordinateManager& manager = source.coord_manager();
  return manager.knn_relation(ctx, source.coord_key(), manager.insert(query.set()), options);
}

NeighborRelation radius_relation(const Context& ctx, const SparseTensor& source,
                                 const SparseTensor& query, const RadiusOptions& options) {
  const CoordinateManager& manager = source.coord_manager();
  return manager.radius_relation(ctx, source.coord_key(), manager.insert(query.set()), options);
}

Array gather_neighbor_features(const Context& ctx, const SparseTensor& source,
                               const NeighborRelation& relation) {
  const Checks check(ctx, "gather_neighbor_features");
  check.device("the relation", relation.device());
  check.features("source", source.feats(), relation.n_source());
  return gather_rows(ctx, relation.source_map(), source.feats());
}

}  // namespace voxlace
