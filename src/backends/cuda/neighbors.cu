#include <vector>

#include "backends/cuda/executor.cuh"
#include "backends/cuda/farthest.cuh"
#include "backends/cuda/kernels.h"
#include "backends/portable/neighbors/search.h"

namespace voxlace::cuda {
namespace {

using portable::Level;
using portable::Location;

/// For argsort: the batch index above the ordinal on one axis.
template <class T>
struct AxisKeys {
  static constexpr int kOrdinalBits = 8 * sizeof(T);
  static constexpr int bits = kOrdinalBits + 32;

  const Location<T>* locations;
  int count;
  int axis;

  __device__ AxisKeys bind() const { return *this; }
  __device__ std::int32_t item(int position) const { return position; }
  __device__ unsigned window(std::int32_t row, int shift) const {
    const std::uint32_t batch = locations[row].batch;
    const auto ordinal = locations[row].ordinal(axis);
    const int up = kOrdinalBits - shift;
    if (up <= 0) return batch >> -up;
    return static_cast<unsigned>(ordinal >> shift) | (up < 32 ? batch << up : 0);
  }
};

// Halving a level takes two passes over all of its lists, with a running sum in between.

template <class T>
struct MarkFirstChildren {
  Level<T> level;
  std::int64_t* marks;

  __device__ void operator()(std::int64_t entry) const {
    const std::int32_t place = static_cast<std::int32_t>(entry) % level.rows;
    marks[entry] = level.cut(place & -level.span).goes_first(level.lists[entry]) ? 1 : 0;
    // The sum has one more value, so that the last mark can be read back from it.
    if (entry == 0) marks[level.dims * level.rows] = 0;
  }
};

template <class T>
struct MoveToChildren {
  Level<T> level;
  const std::int64_t* sums;

  __device__ void operator()(std::int64_t entry) const {
    const std::int32_t in_node = static_cast<std::int32_t>(entry) % level.rows & (level.span - 1);
    const std::int64_t begin = entry - in_node;
    const std::int64_t firsts = sums[entry] - sums[begin];
    const bool goes_first = sums[entry + 1] != sums[entry];
    level.halved[begin + (goes_first ? firsts : level.span / 2 + in_node - firsts)] =
        level.lists[entry];
  }
};

/// See portable/neighbors/search.h.
struct TreeExecutor : Executor {
  static constexpr int kLanes = 1;
  static constexpr int kFewSlots = 16;
  static constexpr int kManySlots = 32;

  template <class T>
  static std::vector<Array> sort_along_axes(const Context& ctx,
                                            const portable::StructArray<Location<T>>& locations,
                                            int dims) {
    std::vector<Array> orders;
    for (int axis = 0; axis < dims; ++axis) {
      orders.push_back(
          argsort(ctx, locations.size(), AxisKeys<T>{locations.data(), locations.size(), axis}));
    }
    return orders;
  }

  template <class T>
  static void halve(const Context& ctx, const Level<T>& level) {
    const std::int64_t entries = level.dims * level.rows;
    const Array sums = ctx.empty({entries + 1}, DType::int64);
    for_each(ctx, entries, MarkFirstChildren<T>{level, sums.data<std::int64_t>()});
    exclusive_sum(ctx, sums);
    for_each(ctx, entries, MoveToChildren<T>{level, sums.data<std::int64_t>()});
  }

  template <class Kernel>
  static void for_each_packet(const Context& ctx, std::int64_t count, const Kernel& kernel) {
    for_each(ctx, count, kernel);
  }
};

struct Neighbors final : portable::Neighbors<portable::TreeSearch, TreeExecutor> {
  void sample_farthest(const Context& ctx, const Points& points, Faults faults,
                       const Array& rows) const override {
    portable::sample_on_tree<TreeExecutor>(ctx, points, faults, rows,
                                           [&](const auto& job) { sample_in_buckets(ctx, job); });
  }
};

}  // namespace

const NeighborKernels& neighbor_kernels() {
  static const Neighbors kernels;
  return kernels;
}

}  // namespace voxlace::cuda
