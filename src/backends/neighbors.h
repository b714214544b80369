#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "backends/backend.h"
#include "voxlace/neighbors.h"

namespace voxlace {

struct NeighborRelation::Data {
  std::int64_t n_source = 0;
  Array row_offsets{};
  NeighborEdges edges{};
  Array distances{};
  /// With a capacity: int64 (1,), the edges found whether they fit or not, and the unread logs.
  Array found{};
  std::vector<FaultLog> logs{};
  /// Both as a row map takes them.
  std::shared_ptr<const UnreadFaults> faults{};
};

/// Positions are (N, D) with any strides: both float32, both float64, or both of integer types.
struct NeighborRequest {
  Points source;
  /// Left out, it is `source`.
  std::optional<Points> query{};
  /// Infinite if only `most` limits the search.
  double radius;
  std::int32_t most;
  Faults source_faults{};
  Faults query_faults{};
};

/// A search in two steps, between which the edges are allocated.
struct NeighborSearch {
  virtual ~NeighborSearch() = default;
  /// int64 (n_query + 1,): each query's first edge, then the count of all. Counting may stop once
  /// that is above kMaxRows.
  [[nodiscard]] virtual Array count(const Context& ctx) const = 0;
  /// Fills the row offsets, the edges and their padding. Edges that do not fit are dropped.
  virtual void list(const Context& ctx, const Array& starts,
                    const NeighborRelation::Data& out) const = 0;
};

struct NeighborKernels : Kernels {
  [[nodiscard]] virtual std::unique_ptr<NeighborSearch> prepare(
      const Context& ctx, const NeighborRequest& request) const = 0;
  /// See `farthest_points`. `rows` has an item at least, and starts as -1. A batch index past the
  /// last item is reported too.
  virtual void sample_farthest(const Context& ctx, const Points& points, Faults faults,
                               const Array& rows) const = 0;
};

}  // namespace voxlace
