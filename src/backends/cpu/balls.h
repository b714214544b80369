#pragma once

#include <cstdint>
#include <optional>
#include <variant>

#include "backends/portable/neighbors/edges.h"
#include "backends/portable/neighbors/tree.h"

// All sources within a radius. No find narrows the search, so nothing is kept in order on the way:
// a query meets a whole leaf at once, and sorts what it found at the end.

namespace voxlace::cpu {

/// A leaf's locations, with each member in a row of its own.
template <class T>
struct alignas(64) LeafColumns {
  T at[kMaxDims][portable::kLeafSize];
  std::uint32_t batch[portable::kLeafSize];
  std::int32_t row[portable::kLeafSize];

  explicit LeafColumns(const portable::Location<T>* leaf) {
    for (int i = 0; i < portable::kLeafSize; ++i) {
      for (int axis = 0; axis < kMaxDims; ++axis) at[axis][i] = leaf[i].at[axis];
      batch[i] = leaf[i].batch;
      row[i] = leaf[i].row;
    }
  }
};

/// `T` is int32 or float. A `Key` holds the bits of a distance above `row_bits` bits of a row.
template <class T, class Key>
struct Balls {
  using Metric = portable::FastMetric<T>;

  portable::Tree<T> tree;
  const LeafColumns<T>* leaves;
  const portable::Location<T>* queries;
  typename Metric::Distance limit;
  int row_bits;
  /// Without `out`, this gets each query's count. With it, it holds their exclusive sum.
  std::int64_t* starts;
  portable::EdgeTotal total;
  std::optional<portable::EdgeArrays<typename Metric::Real>> out;
};

using AnyBalls = std::variant<Balls<std::int32_t, std::int32_t>, Balls<std::int32_t, std::int64_t>,
                              Balls<float, std::int64_t>>;

/// Counts or lists for the queries of the leaves [begin, end).
void search_balls(const AnyBalls& balls, std::int64_t begin, std::int64_t end);

}  // namespace voxlace::cpu
