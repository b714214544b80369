#include "backends/cpu/sparse/values.h"

#include <array>
#include <vector>

#include "backends/cpu/sparse/index_microkernels.h"
#include "backends/host/executor.h"
#include "backends/portable/sparse/values.h"
#include "core/interrupt.h"

namespace voxlace::cpu {
namespace {

using Indices = std::span<const std::int32_t>;

constexpr std::int64_t kBlock = 1 << 14;
/// How many entries ahead a scattered value is fetched.
constexpr std::size_t kFetchAhead = 32;

Indices block_of(Indices index, std::int64_t first) {
  return index.subspan(first, std::min(kBlock, std::ssize(index) - first));
}

template <class T>
void take_block(Indices index, std::span<const T> values, T* out) {
  const auto is_in_range = [&](std::int32_t at) {
    return static_cast<std::size_t>(at) < values.size();
  };
  for (std::size_t i = 0; i < index.size(); ++i) {
    if (i + kFetchAhead < index.size() && is_in_range(index[i + kFetchAhead]))
      __builtin_prefetch(&values[index[i + kFetchAhead]]);
    out[i] = is_in_range(index[i]) ? values[index[i]] : T{};
  }
}

/// Adds the values whose index is from `first` to before `last`. Where only some are, they are
/// listed first, since a branch on a scattered index would be mispredicted.
template <class T>
void add_block(Indices index, IndexBounds bounds, const T* values, std::int64_t first,
               std::int64_t last, T* sums) {
  if (bounds.greatest < first || bounds.least >= last) return;
  if (bounds.least >= first && bounds.greatest < last) {
    for (std::size_t i = 0; i < index.size(); ++i) {
      if (i + kFetchAhead < index.size()) __builtin_prefetch(sums + index[i + kFetchAhead], 1);
      sums[index[i]] += values[i];
    }
    return;
  }
  std::array<std::int32_t, kBlock> own;
  std::size_t count = 0;
  for (std::size_t i = 0; i < index.size(); ++i) {
    own[count] = static_cast<std::int32_t>(i);
    count +=
        static_cast<std::uint64_t>(index[i] - first) < static_cast<std::uint64_t>(last - first);
  }
  for (std::size_t i = 0; i < count; ++i) {
    if (i + kFetchAhead < count) __builtin_prefetch(sums + index[own[i + kFetchAhead]], 1);
    sums[index[own[i]]] += values[own[i]];
  }
}

/// Each thread owns a range of the sums, and goes through the values in their order. So there is
/// nothing to sort, and the bits do not depend on the number of threads.
template <class T>
void sum_in_order(Indices index, const Array& values, const Array& out) {
  const std::int64_t count = std::ssize(index);
  std::vector<IndexBounds> bounds(ceil_div(count, kBlock));
  parallel_for(count, 8 * kBlock, [&](std::int64_t first, std::int64_t last) {
    for (; first < last; first += kBlock)
      bounds[first / kBlock] = bounds_of(block_of(index, first));
  });
  const int threads = out.rows() * count < 4 * kBlock ? 1 : get_num_threads();
  const std::int64_t ranges = ceil_div(threads, out.rows());
  parallel_tasks(out.rows() * ranges, threads, [&](std::int64_t task, int /*thread*/) {
    const std::int64_t item = task / ranges;
    const std::int64_t first = task % ranges * out.cols() / ranges;
    const std::int64_t last = (task % ranges + 1) * out.cols() / ranges;
    T* sums = out.data<T>() + item * out.cols();
    std::fill(sums + first, sums + last, T{});
    for (std::int64_t at = 0; at < count; at += kBlock) {
      check_interrupt();
      add_block(block_of(index, at), bounds[at / kBlock], values.data<T>() + item * count + at,
                first, last, sums);
    }
  });
}

struct EntryValues final : EntryKernels {
  portable::EntryValues<host::Executor<false>> general;

  void fill(const Context& ctx, std::int64_t value, const Array& out) const override {
    general.fill(ctx, value, out);
  }

  void spoil(const Context& ctx, const Array& faults, const Array& out) const override {
    general.spoil(ctx, faults, out);
  }

  void take(const Context& ctx, const Array& index, const Array& values,
            const Array& out) const override {
    const Indices all(index.data<std::int32_t>(), out.cols());
    visit_float_or_complex(values.dtype(), [&]<class T>() {
      host::Executor<false>::for_each_span(
          ctx, out.rows(), out.cols(),
          [&](std::int64_t item, std::int64_t first, std::int64_t last) {
            take_block(all.subspan(first, last - first),
                       std::span<const T>(values.data<T>() + item * values.cols(), values.cols()),
                       out.data<T>() + item * out.cols() + first);
          });
    });
  }

  void sum(const Context& ctx, const Array& index, const Array& values, bool is_distinct,
           const Array& out) const override {
    // A half type's sums are wider than `out`.
    if (is_distinct || is_half(out.dtype()) || out.size() == 0)
      return general.sum(ctx, index, values, is_distinct, out);
    visit_among<float, double, Complex<float>, Complex<double>>(
        out.dtype(), [&]<class T>() { sum_in_order<T>(index.span<std::int32_t>(), values, out); });
  }

  void densify(const Context& ctx, const CompressedRows& pattern, const Array& values,
               const Array& dense) const override {
    general.densify(ctx, pattern, values, dense);
  }

  void values_at(const Context& ctx, const CompressedRows& pattern, const Array& dense,
                 const Array& out) const override {
    general.values_at(ctx, pattern, dense, out);
  }
};

}  // namespace

const EntryKernels& entry_kernels() {
  static const EntryValues kernels;
  return kernels;
}

}  // namespace voxlace::cpu
