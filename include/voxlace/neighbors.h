#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "voxlace/sparse.h"
#include "voxlace/voxelize.h"

// Searches are exact and give the same bits on every back end. Only sources of the query's batch
// item count, and a point is its own neighbour.

namespace voxlace {

/// Three int32 arrays with one entry for each edge, ordered by query, then distance, then source
/// row. Padding holds -1.
struct NeighborEdges {
  Array query_rows;
  Array source_rows;
  /// The edge's rank among those of its query.
  Array neighbor_ids;
};

/// The source rows near each query row. Immutable; copies share everything, and no array is to be
/// written. Only `count` and `check` wait for the device.
class NeighborRelation {
 public:
  struct Data;

  explicit NeighborRelation(std::shared_ptr<const Data> data) : data_(std::move(data)) {}

  /// Rows on either side, padding included.
  [[nodiscard]] std::int64_t n_source() const;
  [[nodiscard]] std::int64_t n_query() const { return row_offsets().rows() - 1; }
  [[nodiscard]] Device device() const { return row_offsets().device(); }

  [[nodiscard]] const NeighborEdges& edges() const;
  /// Each edge's squared length: float32 between float32 points, else float64. Padding holds 0.
  [[nodiscard]] const Array& distances() const;
  /// int32 (n_query + 1,): query q has the edges from row_offsets[q] to before row_offsets[q + 1].
  [[nodiscard]] const Array& row_offsets() const;
  /// From source rows to edges, for `gather_rows` and its transpose, `reduce_rows`.
  [[nodiscard]] RowMap source_map() const;

  /// (n_query, n_source), with a one of the distances' type for each edge, after `check`.
  [[nodiscard]] CSR to_csr(const Context& ctx) const;

  /// The count of real edges as int32 of shape (1,) on the device.
  [[nodiscard]] Array active_edges() const {
    return row_offsets().slice(0, n_query(), n_query() + 1);
  }
  /// That count on the host, after `check`.
  [[nodiscard]] std::int64_t count(const Context& ctx) const;
  /// Throws what was found without waiting: a bad row, or more edges than the capacity.
  void check(const Context& ctx) const;
  [[nodiscard]] std::size_t bytes() const;

  [[nodiscard]] const Data& data() const { return *data_; }

  /// Identity, not contents.
  friend bool operator==(const NeighborRelation&, const NeighborRelation&) = default;

 private:
  std::shared_ptr<const Data> data_;
};

/// The `k` nearest sources, or all if there are fewer.
struct KnnOptions {
  std::int64_t k = 0;
  /// Pads the edges to this many and does not wait for the device; see OnFault.
  std::optional<std::int64_t> capacity{};

  friend auto operator<=>(const KnnOptions&, const KnnOptions&) = default;
};

/// The sources no farther than `radius`, or the nearest `max_neighbors` of them.
struct RadiusOptions {
  double radius = 0;
  std::optional<std::int64_t> max_neighbors{};
  /// As for `KnnOptions`.
  std::optional<std::int64_t> capacity{};

  friend auto operator<=>(const RadiusOptions&, const RadiusOptions&) = default;
};

// On tensors of one stride, in cells. The manager of `source` caches the result.

[[nodiscard]] NeighborRelation knn_relation(const Context& ctx, const SparseTensor& source,
                                            const SparseTensor& query, const KnnOptions& options);
[[nodiscard]] NeighborRelation radius_relation(const Context& ctx, const SparseTensor& source,
                                               const SparseTensor& query,
                                               const RadiusOptions& options);

// With nothing cached. Positions are float (N, D), or integer cells (N, 1 + D) that bring their own
// batch index. They may repeat; one that is not finite is in no edge. A `query` of `{}` stands for
// `source`.

[[nodiscard]] NeighborRelation build_knn_relation(const Context& ctx, const Points& source,
                                                  const Points& query, const KnnOptions& options);
[[nodiscard]] NeighborRelation build_radius_relation(const Context& ctx, const Points& source,
                                                     const Points& query,
                                                     const RadiusOptions& options);

/// (E, C): the features of each edge's source row, and zeros for padding.
[[nodiscard]] Array gather_neighbor_features(const Context& ctx, const SparseTensor& source,
                                             const NeighborRelation& relation);

}  // namespace voxlace
