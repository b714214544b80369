#include "backends/portable/rowwise.h"

#include <algorithm>

#include "backends/cpu/elementwise_microkernels.h"
#include "backends/cpu/item_norms.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/norm_microkernels.h"
#include "backends/cpu/row_microkernels.h"
#include "backends/cpu/scratch.h"
#include "backends/host/executor.h"

namespace voxlace::cpu {
namespace {

template <class T>
void combine_range(const portable::Combine<T>& k, std::int64_t first, std::int64_t last) {
  if constexpr (std::is_same_v<T, float>) {
    apply_binary(k.op, k.lhs + first, k.rhs + first, last - first, k.out + first);
  } else {
    alignas(64) float buffers[2][kTileValues];
    for (std::int64_t at = first; at < last; at += kTileValues) {
      const std::int64_t count = std::min<std::int64_t>(kTileValues, last - at);
      store_floats(k.out + at, count, [&](float* results) {
        apply_binary(k.op, as_floats(k.lhs + at, count, buffers[0]),
                     as_floats(k.rhs + at, count, buffers[1]), count, results);
      });
    }
  }
}

/// The rows from `first` on, written to `out`.
template <class Gather, class T>
Gather moved(Gather k, std::int64_t first, T* out) {
  k.index += first;
  k.out = out;
  return k;
}

/// Runs SIMD loops in place of the portable kernels that have one.
struct Executor : host::Executor<false> {
  using Plain = host::Executor<false>;
  using Plain::for_each_row;
  using Plain::for_each_span;

  template <NarrowFloat T>
  static void for_each_span(const Context& /*ctx*/, std::int64_t /*rows*/, std::int64_t count,
                            const portable::Combine<T>& k) {
    parallel_for(count, kTaskValues, [&](auto first, auto last) { combine_range(k, first, last); });
  }

  /// A task gathers as many rows of each operand as stay in its cache.
  template <NarrowFloat T>
  static void for_each_span(const Context& ctx, std::int64_t rows, std::int64_t cols,
                            const portable::CombineRows<T>& k) {
    if (cols < kFewestChannels) return Plain::for_each_span(ctx, rows, cols, k);
    const auto gather = row_microkernels<T>().gather;
    const std::int64_t task_rows = ceil_div(kTaskValues / 4, cols);
    const int threads = get_num_threads();
    const Scratch<T> scratch(ctx, threads * task_rows * cols);
    parallel_tasks(ceil_div(rows, task_rows), threads, [&](std::int64_t task, int thread) {
      const std::int64_t first = task * task_rows;
      const std::int64_t count = std::min(task_rows, rows - first);
      T* left = k.out + first * cols;
      T* right = scratch.data() + thread * task_rows * cols;
      gather(moved(k.lhs, first, left), 0, count);
      gather(moved(k.rhs, first, right), 0, count);
      combine_range<T>({k.op, left, right, left}, 0, count * cols);
    });
  }

  template <NarrowFloat T>
  static void for_each_span(const Context& ctx, std::int64_t rows, std::int64_t cols,
                            const portable::ApplyEpilogue<T>& k) {
    if (cols < kFewestChannels) return Plain::for_each_span(ctx, rows, cols, k);
    for_each_run(rows, cols, k, norm_microkernels<T>().apply_epilogue);
  }

  template <NarrowFloat T>
  static void for_each_row(const Context& ctx, const Array& rows, const Array& out,
                           const portable::NormalizeRow<T, float>& k) {
    if (k.channels < kFewestChannels) return Plain::for_each_row(ctx, rows, out, k);
    for_each_run(rows.rows(), k.channels, k, norm_microkernels<T>().normalize_rows);
  }
};

struct Rowwise final : portable::Rowwise<Executor> {
  void normalize(const Context& ctx, NormKind kind, const Array& feats, const Norm& norm,
                 const Array& active_rows, const Array& out) const override {
    if (out.size() == 0) return;
    if (kind == NormKind::batch && !norm.mean.defined() && !norm.var.defined()) {
      const portable::ActiveRows active{active_rows.data<std::int32_t>(), feats.rows()};
      return cpu::batch_norm(ctx, feats, active.count({}), norm, out);
    }
    portable::Rowwise<Executor>::normalize(ctx, kind, feats, norm, active_rows, out);
  }
};

}  // namespace

const RowwiseKernels& rowwise_kernels() {
  static const Rowwise kernels;
  return kernels;
}

}  // namespace voxlace::cpu
