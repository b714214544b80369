#include "backends/neighbors.h"

#include "core/checks.h"
#include "relations/neighbor_builders.h"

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

void NeighborRelation::check(const Context& ctx) const { static_cast<void>(count(ctx)); }

std::size_t NeighborRelation::bytes() const {
  return row_offsets().bytes() + 3 * edges().source_rows.bytes() + distances().bytes();
}

}  // namespace voxlace
