#pragma once

#include <cmath>
#include <cstdint>
#include <memory>
#include <type_traits>

#include "backends/portable/neighbors/collectors.h"

// The search for neighbours on any device. Beyond what arrays.h lists, the executor has:
//
//   sort_along_axes(ctx, locations, dims)   for each axis, the rows by batch item, coordinate, row
//   halve(ctx, level)                       see `Level`
//   for_each_packet(ctx, count, f)          calls f(i), where each call is long
//   kLanes                                  queries in a packet
//   kFewSlots, kManySlots                   the lengths of shortlist to choose between

namespace voxlace::portable {

/// Without a radius, a count needs only the size of the query's batch item.
template <class T, int Lanes>
struct CountInBatchItem {
  Tree<T> tree;
  const Location<T>* queries;
  std::int32_t most;
  std::int64_t* counts;

  VOXLACE_HD void operator()(std::int64_t packet) const {
    const Location<T>* query = queries + packet * Lanes;
    std::int32_t count = 0;
    for (int lane = 0; lane < Lanes && query[lane].is_present(); ++lane) {
      const std::uint32_t batch = query[lane].batch;
      if (lane == 0 || batch != query[lane - 1].batch) count = before(batch + 1) - before(batch);
      counts[query[lane].row] = lesser(count, most);
    }
  }

  [[nodiscard]] VOXLACE_HD std::int32_t before(std::uint32_t batch) const {
    std::int32_t low = 0;
    for (std::int32_t high = tree.size; low < high;) {
      const std::int32_t middle = low + (high - low) / 2;
      if (tree.locations[middle].batch < batch) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }
};

template <class Metric, int Lanes>
struct CountWithinRadius {
  Tree<typename Metric::Coordinate> tree;
  const Location<typename Metric::Coordinate>* queries;
  typename Metric::Distance limit;
  std::int32_t most;
  std::int64_t* counts;
  EdgeTotal total;

  VOXLACE_HD void operator()(std::int64_t packet) const {
    if (total.is_above_limit()) return;
    const auto* query = queries + packet * Lanes;
    Tally<Metric, Lanes> tally(query, limit, most, total);
    Packet<Metric, Lanes>(query).walk(tree, tally);
    for (int lane = 0; lane < Lanes; ++lane) {
      if (query[lane].is_present()) counts[query[lane].row] = tally.count(lane);
    }
  }
};

/// Gives each query as many of its nearest sources as it has room for. One that wants more than a
/// shortlist holds, or more than the fast metric reaches, walks again alone.
template <class T, int Lanes, int Slots>
struct ListNearest {
  Tree<T> tree;
  const Location<T>* queries;
  typename FastMetric<T>::Distance fast_limit;
  typename ExactMetric<T>::Distance exact_limit;
  EdgeArrays<typename FastMetric<T>::Real> out;

  VOXLACE_HD void operator()(std::int64_t packet) const {
    const Location<T>* query = queries + packet * Lanes;
    std::int32_t wanted[Lanes];
    for (int lane = 0; lane < Lanes; ++lane) {
      const std::int32_t room = out.room(query[lane].row);
      wanted[lane] = room <= Slots ? room : 0;
      if (room > 0) out.prefetch(query[lane].row);
    }
    Shortlist<FastMetric<T>, Lanes, Slots> shortlist(wanted, fast_limit);
    Packet<FastMetric<T>, Lanes>(query).walk(tree, shortlist);
    for (int lane = 0; lane < Lanes; ++lane) {
      const std::int32_t row = query[lane].row;
      if (wanted[lane] > 0 && shortlist.is_full(lane)) {
        shortlist.write(lane, row, wanted[lane], out);
      } else if (out.room(row) > 0) {
        EdgeHeap<ExactMetric<T>> heap(out, row, exact_limit);
        Packet<ExactMetric<T>, 1>(query + lane).walk(tree, heap);
        heap.write();
      }
    }
  }
};

/// The sources' tree, and the queries in a tree's order too, which puts neighbours close together.
template <class Executor, class T>
struct SearchIndex {
  StructArray<Location<T>> sources;
  StructArray<NodeBox<T>> boxes;
  StructArray<Location<T>> queries;
  std::int64_t n_query;

  SearchIndex(const Context& ctx, const NeighborRequest& request)
      : sources(arranged(ctx, request.source, request.source_faults)),
        boxes(bound_nodes<Executor>(ctx, sources)),
        queries(request.query ? arranged(ctx, *request.query, request.query_faults) : sources),
        n_query(request.query.value_or(request.source).positions.rows()) {}

  [[nodiscard]] Tree<T> tree() const {
    return {sources.data(), sources.size(), boxes.data(), boxes.size() / 2};
  }

  static StructArray<Location<T>> arranged(const Context& ctx, const Points& points,
                                           Faults faults) {
    return in_tree_order<Executor>(ctx, load_locations<Executor, T>(ctx, points, faults),
                                   static_cast<int>(points.positions.cols()));
  }
};

template <class Executor, class T>
class TreeSearch final : public NeighborSearch {
 public:
  TreeSearch(const Context& ctx, const NeighborRequest& request)
      : index_(ctx, request), radius_(request.radius), most_(request.most) {}

  [[nodiscard]] Array count(const Context& ctx) const override {
    Array starts = ctx.zeros(Shape{index_.n_query + 1}, DType::int64);
    auto* counts = starts.data<std::int64_t>();
    if (std::isinf(radius_)) {
      Executor::for_each(
          ctx, index_.queries.size() / kLanes,
          CountInBatchItem<T, kLanes>{index_.tree(), index_.queries.data(), most_, counts});
    } else if (!fast_metric_reaches<T>(radius_)) {
      count_within_radius<ExactMetric<T>>(ctx, counts);
    } else {
      count_within_radius<FastMetric<T>>(ctx, counts);
    }
    Executor::exclusive_sum(ctx, starts);
    return starts;
  }

  void list(const Context& ctx, const Array& starts,
            const NeighborRelation::Data& relation) const override {
    const auto out = lay_out_edges<Executor, Real>(ctx, starts, relation);
    if (most_ <= Executor::kFewSlots) {
      list_nearest<Executor::kFewSlots>(ctx, out);
    } else {
      list_nearest<Executor::kManySlots>(ctx, out);
    }
  }

 private:
  using Real = typename FastMetric<T>::Real;
  static constexpr int kLanes = Executor::kLanes;
  static_assert(kLeafSize % kLanes == 0);

  template <class Metric>
  void count_within_radius(const Context& ctx, std::int64_t* counts) const {
    const Array total = ctx.zeros({1}, DType::uint64);
    Executor::for_each_packet(ctx, index_.queries.size() / kLanes,
                              CountWithinRadius<Metric, kLanes>{index_.tree(),
                                                                index_.queries.data(),
                                                                Metric::limit(radius_),
                                                                most_,
                                                                counts,
                                                                {total.data<std::uint64_t>()}});
  }

  template <int Slots>
  void list_nearest(const Context& ctx, const EdgeArrays<Real>& out) const {
    Executor::for_each_packet(ctx, index_.queries.size() / kLanes,
                              ListNearest<T, kLanes, Slots>{index_.tree(), index_.queries.data(),
                                                            FastMetric<T>::limit(radius_),
                                                            ExactMetric<T>::limit(radius_), out});
  }

  SearchIndex<Executor, T> index_;
  double radius_;
  std::int32_t most_;
};

/// `Search<Executor, T>` for the type of each request.
template <template <class, class> class Search, class Executor>
struct Neighbors : NeighborKernels {
  [[nodiscard]] std::unique_ptr<NeighborSearch> prepare(
      const Context& ctx, const NeighborRequest& request) const override {
    std::unique_ptr<NeighborSearch> search;
    visit_location_type(request.source.positions.dtype(), [&]<class T>() {
      search = std::make_unique<Search<Executor, T>>(ctx, request);
    });
    return search;
  }
};

}  // namespace voxlace::portable
