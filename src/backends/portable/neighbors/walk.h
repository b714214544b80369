#pragma once

#include <bit>
#include <cstdint>

#include "backends/portable/neighbors/standings.h"
#include "backends/portable/neighbors/tree.h"

namespace voxlace::portable {

/// Queries that lie close together, and walk the tree as one.
template <class Metric, int Lanes>
class Packet {
 public:
  using T = typename Metric::Coordinate;
  using Distance = typename Metric::Distance;
  using Bounds = Standings<Metric, Lanes>;

  VOXLACE_HD explicit Packet(const Location<T>* queries) {
    for (int lane = 0; lane < Lanes; ++lane) {
      VOXLACE_UNROLL
      for (int axis = 0; axis < kMaxDims; ++axis) at_[axis][lane] = queries[lane].at[axis];
      batch_[lane] = queries[lane].batch;
    }
  }

  /// Calls `collector.offer` for the sources of every leaf that may hold one which some lane's
  /// `collector.bounds()` admits, nearer leaves first, and `collector.end_leaf` after each. In a
  /// lane of another batch item, a source stands after all others.
  template <class Collector>
  VOXLACE_HD void walk(const Tree<T>& tree, Collector& collector) const {
    std::int32_t node = 1;
    // Bit i: the sibling of the node's i-th ancestor is still to be visited.
    std::uint32_t pending = 0;
    for (;;) {
      while (node < tree.leaves) {
        const Votes votes = vote(tree.boxes + 2 * node, collector.bounds());
        if (votes.wanted[0] + votes.wanted[1] == 0) break;
        pending = pending << 1 | (votes.wanted[0] > 0 && votes.wanted[1] > 0 ? 1 : 0);
        node = 2 * node + (votes.lean > 0 ? 1 : 0);
      }
      if (node >= tree.leaves) scan(tree.locations + (node - tree.leaves) * kLeafSize, collector);
      do {
        if (pending == 0) return;
        const int up = lowest_bit(pending);
        node = (node >> up) ^ 1;
        pending = (pending >> up) ^ 1;
      } while (!wants(tree.boxes[node], collector.bounds()));
    }
  }

 private:
  struct Votes {
    /// The lanes that each child may have something for.
    int wanted[2];
    /// Those that would visit the second child first, less those that would visit the first.
    int lean;
  };

  VOXLACE_HD static int lowest_bit(std::uint32_t bits) {
#ifdef __CUDA_ARCH__
    return __ffs(static_cast<int>(bits)) - 1;
#else
    return std::countr_zero(bits);
#endif
  }

  [[nodiscard]] VOXLACE_HD Distance distance_to(int lane, const T (&point)[kMaxDims]) const {
    const T query[kMaxDims] = {at_[0][lane], at_[1][lane], at_[2][lane], at_[3][lane]};
    return Metric::between(query, point);
  }

  [[nodiscard]] VOXLACE_HD Distance distance_to(int lane, const NodeBox<T>& box) const {
    T closest[kMaxDims];
    VOXLACE_UNROLL
    for (int axis = 0; axis < kMaxDims; ++axis)
      closest[axis] = lesser(greater(at_[axis][lane], box.lowest[axis]), box.highest[axis]);
    return distance_to(lane, closest);
  }

  [[nodiscard]] VOXLACE_HD int lane_wants(int lane, const NodeBox<T>& box, Distance distance,
                                          const Bounds& bounds) const {
    return (box.first_batch <= batch_[lane]) & (batch_[lane] <= box.last_batch) &
           bounds.admits(lane, distance, box.lowest_row);
  }

  [[nodiscard]] VOXLACE_HD bool wants(const NodeBox<T> box, const Bounds& bounds) const {
    int any = 0;
    VOXLACE_EACH_LANE
    for (int lane = 0; lane < Lanes; ++lane)
      any |= lane_wants(lane, box, distance_to(lane, box), bounds);
    return any != 0;
  }

  [[nodiscard]] VOXLACE_HD Votes vote(const NodeBox<T>* children, const Bounds& bounds) const {
    const NodeBox<T> first = children[0];
    const NodeBox<T> second = children[1];
    // Three counts of a byte each, so that one sum across the lanes serves for all.
    int counts = 0;
    VOXLACE_EACH_LANE
    for (int lane = 0; lane < Lanes; ++lane) {
      const Distance to_first = distance_to(lane, first);
      const Distance to_second = distance_to(lane, second);
      const int wants_first = lane_wants(lane, first, to_first, bounds);
      const int wants_second = lane_wants(lane, second, to_second, bounds);
      const int second_is_nearer =
          Bounds::precedes(to_second, second.lowest_row, to_first, first.lowest_row);
      const int prefers_second = wants_second & (second_is_nearer | (wants_first ^ 1));
      const int lean = 2 * prefers_second - (wants_first | wants_second);
      counts += wants_first + wants_second * 256 + lean * 65536;
    }
    return {{counts & 255, counts >> 8 & 255}, counts >> 16};
  }

  template <class Collector>
  VOXLACE_HD void scan(const Location<T>* leaf, Collector& collector) const {
    for (int i = 0; i < kLeafSize; ++i) {
      const Location<T> source = leaf[i];
      Bounds candidate;
      // A loop of its own: float arithmetic under a condition is not vectorised.
      VOXLACE_EACH_LANE
      for (int lane = 0; lane < Lanes; ++lane)
        candidate.distance[lane] = distance_to(lane, source.at);
      VOXLACE_EACH_LANE
      for (int lane = 0; lane < Lanes; ++lane) {
        const bool counts = batch_[lane] == source.batch;
        const Distance distance = candidate.distance[lane];
        candidate.set(lane, counts ? distance : Metric::beyond(),
                      counts ? source.row : Bounds::kAfterAllRows);
      }
      collector.offer(candidate);
    }
    collector.end_leaf();
  }

  T at_[kMaxDims][Lanes];
  std::uint32_t batch_[Lanes];
};

}  // namespace voxlace::portable
