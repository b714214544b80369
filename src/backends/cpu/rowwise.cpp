#include "backends/portable/rowwise.h"

#include <algorithm>

#include "backends/cpu/elementwise_microkernels.h"
#include "backends/cpu/item_norms.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/norm_microkernels.h"
#include "backends/host/executor.h"

namespace voxlace::cpu {
namespace {

/// A loop compiles to vectors only if its operator is a constant.
template <class Real, BinaryOp Op, BinaryOp... Others>
void combine_as_constant(const portable::Combine<Real> k, std::int64_t count) {
  if constexpr (sizeof...(Others) > 0) {
    if (k.op != Op) return combine_as_constant<Real, Others...>(k, count);
  }
  portable::Combine<Real>{Op, k.lhs, k.rhs, k.out}(0, 0, count);
}

template <class T>
void combine_tile(const portable::Combine<T>& k, std::int64_t at, std::int64_t count) {
  using enum BinaryOp;
  using Real = Accumulator<T>;
  constexpr auto combine = combine_as_constant<Real, add, sub, mul, maximum, minimum>;
  if constexpr (std::is_same_v<T, Real>) {
    combine({k.op, k.lhs + at, k.rhs + at, k.out + at}, count);
  } else {
    alignas(64) float buffers[2][kTileValues];
    store_floats(k.out + at, count, [&](float* results) {
      combine({k.op, as_floats(k.lhs + at, count, buffers[0]),
               as_floats(k.rhs + at, count, buffers[1]), results},
              count);
    });
  }
}

/// Runs SIMD loops in place of the portable kernels that have one.
struct Executor : host::Executor<false> {
  using Plain = host::Executor<false>;
  using Plain::for_each_row;
  using Plain::for_each_span;

  template <class T>
  static void for_each_span(const Context& /*ctx*/, std::int64_t /*rows*/, std::int64_t count,
                            const portable::Combine<T>& k) {
    parallel_for(count, kTaskValues, [&](std::int64_t first, std::int64_t last) {
      for (std::int64_t at = first; at < last; at += kTileValues)
        combine_tile(k, at, std::min<std::int64_t>(kTileValues, last - at));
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
