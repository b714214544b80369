#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "backends/pooling.h"
#include "backends/portable/batch_items.h"
#include "backends/portable/item_norms.h"
#include "backends/portable/rows.h"

namespace voxlace::portable {

struct TentWeights {
  std::int32_t strides[kMaxDims];
  int dims;
  double* weights;

  VOXLACE_HD void operator()(std::int64_t tap) const {
    double weight = 1;
    auto rest = static_cast<std::int32_t>(tap);
    for (int axis = dims - 1; axis >= 0; --axis) {
      const std::int32_t stride = strides[axis];
      const std::int32_t offset = rest % (2 * stride - 1) - (stride - 1);
      weight *= static_cast<double>(stride - std::abs(offset)) / stride;
      rest /= 2 * stride - 1;
    }
    weights[tap] = weight;
  }
};

struct RowStarts {
  const std::int32_t* rows;
  std::int32_t count;
  std::int32_t* starts;

  VOXLACE_HD void operator()(std::int64_t row) const {
    std::int32_t below = 0;
    for (std::int32_t left = count; left > 0;) {
      const std::int32_t half = left / 2;
      if (rows[below + half] < row) below += left - half;
      left = half;
    }
    starts[row] = below;
  }
};

/// See arrays.h for `Executor`.
template <class Executor>
struct Pooling : PoolingKernels {
  [[nodiscard]] std::int64_t count_items(const Context& ctx, const Array& coords) const override {
    const Array highest = ctx.empty({coords.rows() / 64 + 1}, DType::int32);
    Executor::for_each(ctx, highest.rows(),
                       HighestItem{coords.data<std::int32_t>(), coords.rows(), coords.cols(),
                                   highest.rows(), highest.data<std::int32_t>()});
    const std::vector<std::int32_t> items = to_vector<std::int32_t>(ctx, highest);
    return std::int64_t{*std::max_element(items.begin(), items.end())} + 1;
  }

  void reduce_items(const Context& ctx, const Array& coords, const Array& feats, PoolMode mode,
                    const ReducedRows& out) const override {
    const std::int64_t items = out.values.rows();
    const Groups groups = Executor::group_entries(ctx, packed(ctx, coords.slice(1, 0, 1)), items);
    const ItemTrees trees{groups.starts.data<std::int32_t>(), items};
    visit_float(feats.dtype(), [&]<class T>() {
      using Sum = typename Executor::template Sum<T>;
      const ReducedRows runs = level_above<Sum>(ctx, trees, feats, mode);
      Executor::for_each_span(
          ctx, runs.values.rows(), feats.cols(),
          ReduceRuns<T, Sum, Sum>{trees, 0, false, mode, groups.entries.data<std::int32_t>(),
                                  feats.data<T>(), nullptr, runs.values.data<Sum>(),
                                  runs.winners.data<std::int32_t>(), feats.cols()});
      climb<Sum, T>(ctx, trees, feats.rows(), mode, runs, out);
    });
  }

  void normalize_items(const Context& ctx, const Array& coords, const Array& feats,
                       std::int64_t items, std::int64_t groups, const Norm& norm,
                       const Array& out) const override {
    const std::int64_t channels = feats.cols();
    const Array item_of = packed(ctx, coords.slice(1, 0, 1));
    const Groups by_item = Executor::group_entries(ctx, item_of, items);
    const ItemTrees trees{by_item.starts.data<std::int32_t>(), items};
    const Array runs = ctx.empty({feats.rows() / kRunLength + items, 2 * channels}, DType::float64);
    const Array sums = ctx.empty({items, 2 * channels}, DType::float64);
    visit_float(feats.dtype(), [&]<class T>() {
      using Sum = typename Executor::template Sum<T>;
      const ItemRows<T> rows{trees, by_item.entries.data<std::int32_t>(), feats.data<T>(),
                             channels};
      const Array moments = ctx.empty({items, 3, channels}, dtype_of<Sum>());
      Sum* const pivots = moments.data<Sum>();
      if (items > 0) {
        Executor::for_each_span(ctx, runs.rows(), channels,
                                SumDistances<T>{rows, runs.data<double>()});
        climb<double, double>(ctx, trees, feats.rows(), PoolMode::sum, {runs, {}}, {sums, {}});
        Executor::for_each_span(
            ctx, items, groups,
            GroupMoments<T, Sum>{rows, sums.data<double>(), channels / groups, norm.eps, pivots});
      }
      const ApplyNorm<T, Sum> first{feats.data<T>(),
                                    channels,
                                    pivots,
                                    pivots + channels,
                                    pivots + 2 * channels,
                                    norm.weight.data<Accumulator<T>>(),
                                    norm.bias.data<Accumulator<T>>(),
                                    out.data<T>()};
      Executor::for_each_span(ctx, out.rows(), channels,
                              ApplyItemNorm<T, Sum>{first, item_of.data<std::int32_t>(), items});
    });
  }

  void broadcast(const Context& ctx, const Array& coords, const Array& values, BroadcastMode mode,
                 const Array& feats, const Array& out) const override {
    visit_float(values.dtype(), [&]<class T>() {
      Executor::for_each_span(
          ctx, out.rows(), out.cols(),
          Broadcast<T>{coords.data<std::int32_t>(), coords.cols(), values.data<T>(), values.rows(),
                       mode, feats.data<T>(), out.data<T>(), out.cols()});
    });
  }

  void tent_weights(const Context& ctx, const Axes& stride, const Array& out) const override {
    TentWeights kernel{{}, stride.size(), out.data<double>()};
    std::copy(stride.begin(), stride.end(), kernel.strides);
    Executor::for_each(ctx, out.rows(), kernel);
  }

  void row_starts(const Context& ctx, const Array& rows, const Array& starts) const override {
    Executor::for_each(ctx, starts.rows(),
                       RowStarts{rows.data<std::int32_t>(), static_cast<std::int32_t>(rows.rows()),
                                 starts.data<std::int32_t>()});
  }

 private:
  template <class Sum>
  static ReducedRows level_above(const Context& ctx, const ItemTrees& trees, const Array& below,
                                 PoolMode mode) {
    const Shape shape{below.rows() / kRunLength + trees.items, below.cols()};
    return {ctx.empty(shape, dtype_of<Sum>()),
            mode == PoolMode::max ? ctx.empty(shape, DType::int32) : Array()};
  }

  /// From level 1 of the trees over `rows` to a row for each item.
  template <class Sum, class T>
  static void climb(const Context& ctx, const ItemTrees& trees, std::int64_t rows, PoolMode mode,
                    ReducedRows below, const ReducedRows& out) {
    int level = 1;
    const auto reduce = [&]<class Out>(const ReducedRows& above, bool is_last) {
      Executor::for_each_span(ctx, above.values.rows(), above.values.cols(),
                              ReduceRuns<Sum, Out, Sum>{
                                  trees, level++, is_last, mode, nullptr, below.values.data<Sum>(),
                                  below.winners.data<std::int32_t>(), above.values.data<Out>(),
                                  above.winners.data<std::int32_t>(), above.values.cols()});
      below = above;
    };
    for (std::int64_t reach = kRunLength * kRunLength; reach < rows; reach *= kRunLength)
      reduce.template operator()<Sum>(level_above<Sum>(ctx, trees, below.values, mode), false);
    reduce.template operator()<T>(out, true);
  }
};

}  // namespace voxlace::portable
