#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <bit>
#include <span>
#include <vector>

#include "backends/cpu/balls.h"
#include "backends/cpu/farthest.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/packet_kernel.h"
#include "backends/host/executor.h"
#include "core/interrupt.h"
#include "voxlace/size_limits.h"

#include "backends/cpu/instruction_sets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/neighbors.cpp"
#include <hwy/foreach_target.h>  // Includes this file again for each instruction set.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace voxlace::cpu::HWY_NAMESPACE {
namespace {

struct Packets {
  std::int64_t begin;
  std::int64_t end;

  /// The whole walk is inlined here, and so vectorised for this instruction set.
  template <class Kernel>
  HWY_FLATTEN void operator()(const Kernel kernel) const {
    for (std::int64_t packet = begin; packet < end; ++packet) {
      check_interrupt();
      kernel(packet);
    }
  }
};

void run_packets(const PacketKernel& kernel, std::int64_t begin, std::int64_t end) {
  std::visit(Packets{begin, end}, kernel);
}

}  // namespace
}  // namespace voxlace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlace::cpu {
namespace {

using portable::Location;
using portable::StructArray;

HWY_EXPORT(run_packets);

/// Sorts one word for each row where the batch index, the ordinal and the row fit in one.
template <class T>
void sort_along(std::span<const Location<T>> locations, int axis, hwy::uint128_t* scratch,
                std::int32_t* order) {
  std::uint64_t lowest = UINT64_MAX;
  std::uint64_t highest = 0;
  std::uint32_t batches = 0;
  for (const Location<T>& location : locations) {
    lowest = std::min<std::uint64_t>(lowest, location.ordinal(axis));
    highest = std::max<std::uint64_t>(highest, location.ordinal(axis));
    batches = std::max(batches, location.batch + 1);  // The absent one wraps to 0.
  }
  check_interrupt();
  const std::size_t rows = locations.size();
  const auto row_bits = static_cast<int>(std::bit_width(rows));
  const auto axis_bits = static_cast<int>(std::bit_width(highest - lowest));
  if (row_bits + axis_bits + std::bit_width(batches) < 64) {
    auto* items = reinterpret_cast<std::uint64_t*>(scratch);
    for (std::size_t row = 0; row < rows; ++row) {
      const std::uint64_t batch = std::min(locations[row].batch, batches);
      items[row] = (batch << axis_bits | (locations[row].ordinal(axis) - lowest)) << row_bits | row;
    }
    check_interrupt();
    hwy::Sorter()(items, rows, hwy::SortAscending());
    for (std::size_t i = 0; i < rows; ++i)
      order[i] = static_cast<std::int32_t>(items[i] & ((std::uint64_t{1} << row_bits) - 1));
  } else {
    for (std::size_t row = 0; row < rows; ++row) {
      const std::uint64_t ordinal = locations[row].ordinal(axis);
      scratch[row] = {.lo = ordinal << 32 | row,
                      .hi = std::uint64_t{locations[row].batch} << 32 | ordinal >> 32};
    }
    check_interrupt();
    hwy::Sorter()(scratch, rows, hwy::SortAscending());
    for (std::size_t i = 0; i < rows; ++i) order[i] = static_cast<std::int32_t>(scratch[i].lo);
  }
}

template <class T>
void halve_node(const portable::Level<T>& level, std::int32_t begin, int first_axis, int axes) {
  const portable::Cut cut = level.cut(begin);
  const std::int32_t end = begin + std::min(level.span, level.rows - begin);
  for (int axis = first_axis; axis < first_axis + axes; ++axis) {
    const std::int32_t* list = level.lists + axis * level.rows;
    std::int32_t* halved = level.halved + axis * level.rows;
    if (cut.ranks == level.ranks + axis * level.rows) {  // This list is already in two halves.
      std::copy(list + begin, list + end, halved + begin);
      continue;
    }
    std::int32_t first = begin;
    std::int32_t second = begin + level.span / 2;
    for (std::int32_t i = begin; i < end; ++i) {
      // Without a branch, which would be a guess each time.
      const std::int32_t goes_first = cut.goes_first(list[i]) ? 1 : 0;
      halved[second + ((first - second) & -goes_first)] = list[i];
      first += goes_first;
      second += 1 - goes_first;
    }
  }
}

/// See portable/neighbors/search.h.
struct TreeExecutor : host::Executor<false> {
  static constexpr int kLanes = kPacketLanes;
  static constexpr int kFewSlots = kShortlistSlots;
  static constexpr int kManySlots = kShortlistSlots;

  template <class T>
  static std::vector<Array> sort_along_axes(const Context& ctx,
                                            const StructArray<Location<T>>& locations, int dims) {
    const std::int32_t rows = locations.size();
    const StructArray<hwy::uint128_t> items(ctx, std::int64_t{dims} * rows);
    std::vector<Array> orders(static_cast<std::size_t>(dims));
    for (Array& order : orders) order = ctx.empty({rows}, DType::int32);
    parallel_tasks(dims, get_num_threads(), [&](std::int64_t axis, int /*thread*/) {
      sort_along<T>({locations.data(), static_cast<std::size_t>(rows)}, static_cast<int>(axis),
                    items.data() + axis * rows,
                    orders[static_cast<std::size_t>(axis)].data<std::int32_t>());
    });
    return orders;
  }

  /// A task has one list of a large node, or all lists of several small ones.
  template <class T>
  static void halve(const Context& /*ctx*/, const portable::Level<T>& level) {
    constexpr std::int32_t kGrain = 4096;
    const int parts = level.span > kGrain ? level.dims : 1;
    const std::int32_t run = std::max(level.span, kGrain);
    parallel_tasks(ceil_div(level.rows, run) * parts, get_num_threads(),
                   [&](std::int64_t task, int /*thread*/) {
                     const portable::Level<T> local = level;
                     const auto first = static_cast<std::int32_t>(task / parts * run);
                     const std::int32_t end = std::min(first + run, local.rows);
                     for (std::int32_t begin = first; begin < end; begin += local.span)
                       halve_node(local, begin, static_cast<int>(task % parts), local.dims / parts);
                   });
  }

  static void for_each_packet(const Context& /*ctx*/, std::int64_t count,
                              const PacketKernel& kernel) {
    parallel_for(count, 16, [&](std::int64_t begin, std::int64_t end) {
      HWY_DYNAMIC_DISPATCH(run_packets)(kernel, begin, end);
    });
  }
};

/// See balls.h.
template <class T>
class BallSearch final : public NeighborSearch {
 public:
  BallSearch(const Context& ctx, const NeighborRequest& request)
      : index_(ctx, request),
        leaves_(ctx, index_.sources.size() / portable::kLeafSize),
        limit_(Metric::limit(request.radius)) {
    TreeExecutor::for_each(ctx, leaves_.size(), [&](std::int64_t leaf) {
      leaves_.data()[leaf] = LeafColumns<T>(index_.sources.data() + leaf * portable::kLeafSize);
    });
  }

  [[nodiscard]] Array count(const Context& ctx) const override {
    Array starts = ctx.zeros({index_.n_query + 1}, DType::int64);
    search(starts, std::nullopt);
    TreeExecutor::exclusive_sum(ctx, starts);
    return starts;
  }

  void list(const Context& ctx, const Array& starts,
            const NeighborRelation::Data& relation) const override {
    search(starts, portable::lay_out_edges<TreeExecutor, Real>(ctx, starts, relation));
  }

 private:
  using Metric = portable::FastMetric<T>;
  using Real = typename Metric::Real;

  void search(const Array& starts, const std::optional<portable::EdgeArrays<Real>>& out) const {
    const auto row_bits = std::bit_width(static_cast<std::uint32_t>(index_.sources.size()));
    std::uint64_t total = 0;
    const auto with_keys = [&]<class Key>() {
      const AnyBalls balls = Balls<T, Key>{index_.tree(),
                                           leaves_.data(),
                                           index_.queries.data(),
                                           limit_,
                                           static_cast<int>(row_bits),
                                           starts.data<std::int64_t>(),
                                           {&total},
                                           out};
      parallel_for(index_.queries.size() / portable::kLeafSize, 32,
                   [&](std::int64_t begin, std::int64_t end) { search_balls(balls, begin, end); });
    };
    if constexpr (std::is_integral_v<T>) {
      if (fits_int32((std::int64_t{limit_} + 1) << row_bits))
        return with_keys.template operator()<std::int32_t>();
    }
    with_keys.template operator()<std::int64_t>();
  }

  portable::SearchIndex<TreeExecutor, T> index_;
  StructArray<LeafColumns<T>> leaves_;
  typename Metric::Distance limit_;
};

struct Neighbors final : portable::Neighbors<portable::TreeSearch, TreeExecutor> {
  [[nodiscard]] std::unique_ptr<NeighborSearch> prepare(
      const Context& ctx, const NeighborRequest& request) const override {
    const DType dtype = request.source.positions.dtype();
    if (request.most == kMaxRows && std::isfinite(request.radius)) {
      if (dtype == DType::float32) return std::make_unique<BallSearch<float>>(ctx, request);
      if (!is_float(dtype) && portable::fast_metric_reaches<std::int32_t>(request.radius))
        return std::make_unique<BallSearch<std::int32_t>>(ctx, request);
    }
    return portable::Neighbors<portable::TreeSearch, TreeExecutor>::prepare(ctx, request);
  }

  void sample_farthest(const Context& ctx, const Points& points, Faults faults,
                       const Array& rows) const override {
    portable::sample_on_tree<TreeExecutor>(ctx, points, faults, rows, [](const auto& job) {
      parallel_tasks(job.items, get_num_threads(), [&](std::int64_t item, int /*thread*/) {
        ItemSampler(job, static_cast<std::int32_t>(item)).run();
      });
    });
  }
};

}  // namespace

const NeighborKernels& neighbor_kernels() {
  static const Neighbors kernels;
  return kernels;
}

}  // namespace voxlace::cpu
#endif
