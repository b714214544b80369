#include "backends/portable/pooling.h"

#include <type_traits>

#include "backends/cpu/item_norms.h"
#include "backends/cpu/item_rows.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/row_microkernels.h"
#include "backends/host/executor.h"

namespace voxlace::cpu {
namespace {

/// Runs SIMD loops in place of the portable kernels that have one.
struct Executor : host::Executor<false> {
  using Plain = host::Executor<false>;
  using Plain::for_each_span;

  static portable::Groups group_entries(const Context& ctx, const Array& batches,
                                        std::int64_t items) {
    return rows_by_item(ctx, batches, items);
  }

  template <NarrowFloat In, NarrowFloat Out>
  static void for_each_span(const Context& ctx, std::int64_t slots, std::int64_t cols,
                            const portable::ReduceRuns<In, Out, float>& k) {
    if (cols < kFewestChannels) return Plain::for_each_span(ctx, slots, cols, k);
    if constexpr (std::is_same_v<Out, float>) {
      for_each_run(slots, portable::kRunLength * cols, k, row_microkernels<In>().reduce_runs);
    } else {
      for_each_run(slots, portable::kRunLength * cols, k, row_microkernels<Out>().reduce_last_runs);
    }
  }

  template <NarrowFloat T>
  static void for_each_span(const Context& ctx, std::int64_t rows, std::int64_t cols,
                            const portable::Broadcast<T>& k) {
    if (cols < kFewestChannels) return Plain::for_each_span(ctx, rows, cols, k);
    for_each_run(rows, cols, k, row_microkernels<T>().broadcast);
  }
};

struct Pooling final : portable::Pooling<Executor> {
  void normalize_items(const Context& ctx, const Array& coords, const Array& feats,
                       std::int64_t items, std::int64_t groups, const Norm& norm,
                       const Array& out) const override {
    cpu::group_norm(ctx, coords, feats, items, groups, norm, out);
  }
};

}  // namespace

const PoolingKernels& pooling_kernels() {
  static const Pooling kernels;
  return kernels;
}

}  // namespace voxlace::cpu
