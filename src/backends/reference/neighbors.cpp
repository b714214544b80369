#include <algorithm>
#include <limits>
#include <span>
#include <utility>
#include <vector>

#include "backends/host/executor.h"
#include "backends/portable/neighbors/search.h"
#include "backends/reference/kernels.h"
#include "core/interrupt.h"

namespace voxlace::reference {
namespace {

using portable::Location;

/// Measures every pair: cells in 128 bits, and points in their own precision.
template <class Executor, class T>
class AllPairs final : public NeighborSearch {
 public:
  AllPairs(const Context& ctx, const NeighborRequest& request) {
    const auto sources =
        portable::load_locations<Executor, T>(ctx, request.source, request.source_faults);
    const auto queries = request.query ? portable::load_locations<Executor, T>(ctx, *request.query,
                                                                               request.query_faults)
                                       : sources;
    const Distance limit = squared_radius(request.radius);
    for (const Location<T>& query : std::span(queries.data(), queries.size())) {
      check_interrupt();
      Found found;
      for (const Location<T>& source : std::span(sources.data(), sources.size())) {
        if (!query.is_present() || source.batch != query.batch) continue;
        if (const Distance distance = between(query, source); distance <= limit)
          found.emplace_back(distance, source.row);
      }
      std::ranges::sort(found);
      const auto kept = std::min<std::ptrdiff_t>(std::ssize(found), request.most);
      nearest_.emplace_back(found.begin(), found.begin() + kept);
    }
  }

  [[nodiscard]] Array count(const Context& ctx) const override {
    Array starts = ctx.zeros({std::ssize(nearest_) + 1}, DType::int64);
    std::ranges::transform(nearest_, starts.data<std::int64_t>(), &Found::size);
    Executor::exclusive_sum(ctx, starts);
    return starts;
  }

  void list(const Context& ctx, const Array& starts,
            const NeighborRelation::Data& relation) const override {
    const auto out = portable::lay_out_edges<Executor, Real>(ctx, starts, relation);
    for (std::int32_t query = 0; const Found& found : nearest_) {
      for (std::int32_t rank = 0; rank < out.room(query); ++rank) {
        const auto [distance, source] = found[static_cast<std::size_t>(rank)];
        out.write(out.row_offsets[query] + rank, query, source, rank, static_cast<Real>(distance));
      }
      ++query;
    }
  }

 private:
  using Distance = std::conditional_t<std::is_integral_v<T>, __int128_t, T>;
  using Real = std::conditional_t<std::is_integral_v<T>, double, T>;
  using Found = std::vector<std::pair<Distance, std::int32_t>>;

  static Distance between(const Location<T>& a, const Location<T>& b) {
    Distance sum = 0;
    for (int axis = 0; axis < kMaxDims; ++axis) {
      const Distance side = static_cast<Distance>(a.at[axis]) - b.at[axis];
      sum += side * side;
    }
    return sum;
  }

  static Distance squared_radius(double radius) {
    if constexpr (std::is_integral_v<T>) {
      const auto [nearest, rest] = portable::CellMetric::limit(std::min(radius, 0x1p34));
      return static_cast<Distance>(nearest) + rest;
    } else {
      return portable::PointMetric<T>::limit(radius);
    }
  }

  std::vector<Found> nearest_;
};

/// Measures every point that is `left`, in the order of their rows, at each step.
template <class T>
void sample_item(std::vector<Location<T>> left, std::span<std::int32_t> rows) {
  std::vector<T> distances(left.size(), std::numeric_limits<T>::infinity());
  for (std::int32_t& row : rows.first(std::min(rows.size(), left.size()))) {
    check_interrupt();
    const auto farthest = std::ranges::max_element(distances) - distances.begin();
    const Location<T> taken = left[farthest];
    row = taken.row;
    left.erase(left.begin() + farthest);
    distances.erase(distances.begin() + farthest);
    for (std::size_t i = 0; i < left.size(); ++i)
      distances[i] =
          std::min(distances[i], portable::PointMetric<T>::between(left[i].at, taken.at));
  }
}

struct Neighbors final : portable::Neighbors<AllPairs, host::Executor<true>> {
  void sample_farthest(const Context& ctx, const Points& points, Faults faults,
                       const Array& rows) const override {
    visit_among<float, double>(points.positions.dtype(), [&]<class T>() {
      const auto all = portable::load_locations<host::Executor<true>, T>(ctx, points, faults);
      std::vector<std::vector<Location<T>>> items(static_cast<std::size_t>(rows.rows()));
      for (const Location<T>& location : std::span(all.data(), all.size())) {
        if (location.batch < items.size()) {
          items[location.batch].push_back(location);
        } else if (location.is_present()) {
          faults.report(Fault::no_such_row, location.row);
        }
      }
      const std::span out(rows.data<std::int32_t>(), rows.size());
      for (std::size_t item = 0; item < items.size(); ++item)
        sample_item(items[item], out.subspan(item * rows.cols(), rows.cols()));
    });
  }
};

}  // namespace

const NeighborKernels& neighbor_kernels() {
  static const Neighbors kernels;
  return kernels;
}

}  // namespace voxlace::reference
