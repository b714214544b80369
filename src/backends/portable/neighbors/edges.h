#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "backends/neighbors.h"
#include "voxlace/size_limits.h"

namespace voxlace::portable {

/// How many edges a search has counted at least, so that all its threads stop once that is above
/// the limit. It starts at zero.
struct EdgeTotal {
  /// A thread adds its finds once it has this many, which in most searches is never.
  static constexpr std::int64_t kBatch = 1024;

  std::uint64_t* word;

  [[nodiscard]] VOXLACE_HD bool is_above_limit() const {
#ifdef __CUDA_ARCH__
    return *static_cast<volatile std::uint64_t*>(word) > kMaxRows;
#else
    return std::atomic_ref(*word).load(std::memory_order_relaxed) > kMaxRows;
#endif
  }

  VOXLACE_HD void add(std::int64_t edges) const {
#ifdef __CUDA_ARCH__
    atomicAdd(reinterpret_cast<unsigned long long*>(word), static_cast<unsigned long long>(edges));
#else
    std::atomic_ref(*word).fetch_add(edges, std::memory_order_relaxed);
#endif
  }
};

/// A relation's arrays, as kernels write them.
template <class Real>
struct EdgeArrays {
  std::int32_t* row_offsets;
  std::int32_t* query_rows;
  std::int32_t* source_rows;
  std::int32_t* neighbor_ids;
  Real* distances;

  explicit EdgeArrays(const NeighborRelation::Data& relation)
      : row_offsets(relation.row_offsets.data<std::int32_t>()),
        query_rows(relation.edges.query_rows.data<std::int32_t>()),
        source_rows(relation.edges.source_rows.data<std::int32_t>()),
        neighbor_ids(relation.edges.neighbor_ids.data<std::int32_t>()),
        distances(relation.distances.data<Real>()) {}

  /// The edges that `query` has room for; none if it is a tree's padding.
  [[nodiscard]] VOXLACE_HD std::int32_t room(std::int32_t query) const {
    return query < 0 ? 0 : row_offsets[query + 1] - row_offsets[query];
  }

  /// Queries come in no order of rows, so a CPU would wait for each of these lines.
  VOXLACE_HD void prefetch([[maybe_unused]] std::int32_t query) const {
#ifndef __CUDA_ARCH__
    const std::int32_t first = row_offsets[query];
    const std::int32_t last = row_offsets[query + 1] - 1;
    for (const std::int32_t edge : {first, first + (last - first) / 2, last}) {
      __builtin_prefetch(query_rows + edge, 1);
      __builtin_prefetch(source_rows + edge, 1);
      __builtin_prefetch(neighbor_ids + edge, 1);
      __builtin_prefetch(distances + edge, 1);
    }
#endif
  }

  VOXLACE_HD void write(std::int64_t edge, std::int32_t query, std::int32_t source,
                        std::int32_t rank, Real distance) const {
    query_rows[edge] = query;
    source_rows[edge] = source;
    neighbor_ids[edge] = rank;
    distances[edge] = distance;
  }
};

template <class Real>
struct LayOutEdges {
  const std::int64_t* starts;
  std::int64_t queries;
  std::int64_t capacity;
  EdgeArrays<Real> out;

  VOXLACE_HD void operator()(std::int64_t i) const {
    if (i <= queries)
      out.row_offsets[i] = static_cast<std::int32_t>(starts[i] < capacity ? starts[i] : capacity);
    if (i >= starts[queries] && i < capacity) out.write(i, -1, -1, -1, 0);
  }
};

/// Writes the row offsets and the padding, which leaves the real edges.
template <class Executor, class Real>
EdgeArrays<Real> lay_out_edges(const Context& ctx, const Array& starts,
                               const NeighborRelation::Data& relation) {
  const EdgeArrays<Real> out(relation);
  const std::int64_t capacity = relation.distances.rows();
  Executor::for_each(
      ctx, std::max(starts.rows(), relation.found.defined() ? capacity : 0),
      LayOutEdges<Real>{starts.data<std::int64_t>(), starts.rows() - 1, capacity, out});
  return out;
}

}  // namespace voxlace::portable
