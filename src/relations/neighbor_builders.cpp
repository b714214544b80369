#include "relations/neighbor_builders.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "backends/neighbors.h"
#include "coords/derived_sets.h"
#include "coords/faults.h"
#include "voxlace/size_limits.h"

namespace voxlace {
namespace {

std::int32_t checked_most(std::string_view where, std::string_view name, std::int64_t most) {
  if (most < 1) fail<ValueError>(where, name, " must be at least 1, but is ", most);
  return static_cast<std::int32_t>(std::min(most, kMaxRows));
}

/// `points` as kernels take them: cells lose their first column to `batch_indices`.
Points checked_points(const Checks& check, std::string_view name, const Points& points) {
  const Array& given = points.positions;
  check.array(name, given);
  Points out = points;
  if (is_float(given.dtype())) {
    check_points(check, name, points);
  } else {
    check_coords(check, name, given);
    check.active_rows(points.active_rows);
    check.that(!points.batch_indices.defined(), name,
               " holds cells, whose first column is the batch index; leave out its batch indices");
    out.positions = given.slice(1, 1, given.cols());
    out.batch_indices = given.slice(1, 0, 1);
  }
  check.row_count("the number of coordinates", out.positions.size());
  return out;
}

void check_alike(const Checks& check, const Array& source, const Array& query) {
  if (source.dtype() != query.dtype() && (is_float(source.dtype()) || is_float(query.dtype()))) {
    fail<TypeError>(check.where(), "source and query must both hold integers or the same floats, ",
                    "but hold ", source.dtype(), " and ", query.dtype());
  }
  check.that(source.cols() == query.cols(), "source has ", source.cols(),
             " spatial axes, but query has ", query.cols());
}

/// `logs` are the unread ones of the sets that the points came from.
NeighborRelation search(const Context& ctx, const Points& source, const Points& query,
                        const NeighborSpec& spec, std::vector<FaultLog> logs = {}) {
  const Checks check(ctx, spec.where);
  if (spec.capacity) check.row_count("capacity", *spec.capacity);
  NeighborRequest request{
      .source = checked_points(check, "source", source), .radius = spec.radius, .most = spec.most};
  request.source_faults = logs.emplace_back(ctx, spec.where, "source row").faults();
  if (query.positions.defined()) {
    request.query = checked_points(check, "query", query);
    check_alike(check, request.source.positions, request.query->positions);
    request.query_faults = logs.emplace_back(ctx, spec.where, "query row").faults();
  } else {
    check.that(!query.batch_indices.defined() && !query.active_rows.defined(),
               "the query's batch indices and active rows need a query");
  }

  const auto steps = backend_of(ctx).neighbors.prepare(ctx, request);
  const Array starts = steps->count(ctx);
  const Array found = starts.slice(0, starts.rows() - 1, starts.rows());
  NeighborRelation::Data relation{.n_source = source.positions.rows()};
  const std::int64_t edges =
      spec.capacity ? *spec.capacity : to_vector<std::int64_t>(ctx, found)[0];
  if (spec.capacity) {
    relation.found = found;
    relation.logs = std::move(logs);
  } else {
    for (const FaultLog& log : logs) log.check(ctx);
    check_edge_limit(check, edges);
  }
  const bool is_single = source.positions.dtype() == DType::float32;
  relation.row_offsets = ctx.empty(starts.shape(), DType::int32);
  relation.edges = {ctx.empty({edges}, DType::int32), ctx.empty({edges}, DType::int32),
                    ctx.empty({edges}, DType::int32)};
  relation.distances = ctx.empty({edges}, is_single ? DType::float32 : DType::float64);
  steps->list(ctx, starts, relation);
  if (spec.capacity && ctx.on_fault() == OnFault::spoil) {
    FaultLogs unread = relation.logs;
    unread.push_back(log_edge_overflow(ctx, found, edges, spec.where));
    spoil(ctx, unread, relation.distances);
    relation.faults = shared(std::move(unread));
  }
  NeighborRelation made(std::make_shared<const NeighborRelation::Data>(std::move(relation)));
  if (ctx.on_fault() == OnFault::raise) made.check(ctx);
  return made;
}

Points cells_of(const CoordinateSet& set) {
  return {.positions = set.coords(), .active_rows = set.data().active_rows};
}

}  // namespace

void check_edge_limit(const Checks& check, std::int64_t edges) {
  check.that(
      edges <= kMaxRows, "the number of edges is above the limit of ", kMaxRows,
      " (kMaxRows); lower the radius, k or max_neighbors, or search for fewer queries at once");
}

NeighborSpec::NeighborSpec(const KnnOptions& options)
    : where("knn_relation"),
      radius(INFINITY),
      most(checked_most(where, "k", options.k)),
      capacity(options.capacity) {}

NeighborSpec::NeighborSpec(const RadiusOptions& options)
    : where("radius_relation"),
      radius(options.radius),
      most(checked_most(where, "max_neighbors", options.max_neighbors.value_or(kMaxRows))),
      capacity(options.capacity) {
  if (std::isnan(radius) || radius < 0)
    fail<ValueError>(where, "radius must be 0 or more, but is ", radius);
}

NeighborRelation relate_neighbors(const Context& ctx, const CoordinateSet& source,
                                  const CoordinateSet& query, const NeighborSpec& spec) {
  const Checks check(ctx, spec.where);
  check_alike(check, source.coords().slice(1, 0, source.dims()),
              query.coords().slice(1, 0, query.dims()));
  check.that(source.stride() == query.stride(), "source and query need one stride, but have ",
             source.stride(), " and ", query.stride());
  std::vector<FaultLog> logs = source.data().logs;
  if (query == source) return search(ctx, cells_of(source), {}, spec, std::move(logs));
  logs.insert(logs.end(), query.data().logs.begin(), query.data().logs.end());
  return search(ctx, cells_of(source), cells_of(query), spec, std::move(logs));
}

NeighborRelation build_knn_relation(const Context& ctx, const Points& source, const Points& query,
                                    const KnnOptions& options) {
  return search(ctx, source, query, NeighborSpec(options));
}

NeighborRelation build_radius_relation(const Context& ctx, const Points& source,
                                       const Points& query, const RadiusOptions& options) {
  return search(ctx, source, query, NeighborSpec(options));
}

}  // namespace voxlace
