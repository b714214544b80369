#pragma once

#include "backends/portable/neighbors/tree.h"
#include "backends/portable/search.h"

// Farthest-point sampling on the k-d tree. A node keeps its candidate: the point that is farthest
// from those taken so far. A new point can change that only if it is no farther from the node's
// box, so each step visits few nodes.

namespace voxlace::portable {

template <class T>
struct alignas(16) Candidate {
  /// Squared. It is -1 if every point is taken.
  T distance;
  std::int32_t row;
  /// Among the tree's locations.
  std::int32_t place;

  VOXLACE_HD static Candidate none() { return {-1, INT32_MAX, 0}; }

  [[nodiscard]] VOXLACE_HD bool exists() const { return distance >= 0; }

  VOXLACE_HD void consider(const Candidate& other) {
    if (other.distance > distance || (other.distance == distance && other.row < row)) *this = other;
  }

  /// Whether taking `taken` may change the candidate of a node with this box.
  [[nodiscard]] VOXLACE_HD bool is_reached(const T (&lowest)[kMaxDims],
                                           const T (&highest)[kMaxDims],
                                           const Location<T>& taken) const {
    T nearest[kMaxDims];
    VOXLACE_UNROLL
    for (int axis = 0; axis < kMaxDims; ++axis)
      nearest[axis] = lesser(greater(taken.at[axis], lowest[axis]), highest[axis]);
    return PointMetric<T>::between(nearest, taken.at) <= distance;
  }
};

template <class T>
struct Sampling {
  Tree<T> tree;
  /// For each location: the squared distance to the nearest one that is taken, or -1 if it is.
  T* distances;
  /// (items, count)
  std::int32_t* rows;
  std::int32_t items;
  std::int32_t count;
  Faults faults;

  struct Places {
    std::int32_t begin;
    std::int32_t end;
  };

  /// An item's locations. The last item reports any that follow it.
  [[nodiscard]] VOXLACE_HD Places places_of(std::uint32_t item) const {
    const auto first_from = [&](std::uint32_t batch) {
      return partition_point(0, tree.size,
                             [&](int at) { return tree.locations[at].batch < batch; });
    };
    const Places own{first_from(item), first_from(item + 1)};
    if (item + 1 == static_cast<std::uint32_t>(items) && own.end < tree.size &&
        tree.locations[own.end].is_present())
      faults.report(Fault::no_such_row, tree.locations[own.end].row);
    return own;
  }

  /// A location, before any is taken.
  [[nodiscard]] VOXLACE_HD Candidate<T> start(std::int32_t place) const {
    return {distances[place] = PointMetric<T>::beyond(), tree.locations[place].row, place};
  }

  /// A location, once `taken` is.
  [[nodiscard]] VOXLACE_HD Candidate<T> update(std::int32_t place, const Location<T>& taken) const {
    const Location<T> own = tree.locations[place];
    const T nearest = lesser(distances[place], PointMetric<T>::between(own.at, taken.at));
    return {distances[place] = own.row == taken.row ? -1 : nearest, own.row, place};
  }
};

/// Builds the tree, and calls `sample(sampling)`.
template <class Executor, class Sample>
void sample_on_tree(const Context& ctx, const Points& points, Faults faults, const Array& rows,
                    const Sample& sample) {
  visit_among<float, double>(points.positions.dtype(), [&]<class T>() {
    const auto locations =
        in_tree_order<Executor>(ctx, load_locations<Executor, T>(ctx, points, faults),
                                static_cast<int>(points.positions.cols()));
    const auto boxes = bound_nodes<Executor>(ctx, locations);
    const StructArray<T> distances(ctx, locations.size());
    sample(Sampling<T>{{locations.data(), locations.size(), boxes.data(), boxes.size() / 2},
                       distances.data(),
                       rows.data<std::int32_t>(),
                       static_cast<std::int32_t>(rows.rows()),
                       static_cast<std::int32_t>(rows.cols()),
                       faults});
  });
}

}  // namespace voxlace::portable
