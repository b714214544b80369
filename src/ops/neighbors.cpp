#include "voxlace/neighbors.h"

#include "core/checks.h"

namespace voxlace {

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
