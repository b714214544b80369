#include "backends/portable/arrays.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "backends/cpu/elementwise_microkernels.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/norm_microkernels.h"
#include "backends/cpu/row_microkernels.h"
#include "backends/host/executor.h"

namespace voxlace::cpu {
namespace {

/// A value for each channel, repeated so that a tile that starts in any column can read on.
class RepeatedRow {
 public:
  RepeatedRow(const float* row, std::int64_t channels) : channels_(channels) {
    while (row != nullptr && std::ssize(values_) < channels + kTileValues)
      values_.insert(values_.end(), row, row + channels);
  }

  [[nodiscard]] const float* from(std::int64_t at) const {
    return values_.empty() ? nullptr : values_.data() + at % channels_;
  }

 private:
  std::int64_t channels_;
  std::vector<float> values_;
};

template <class T>
void apply_to_tile(const portable::ApplyElementwise<T, float>& k, std::int64_t at,
                   std::int64_t count, const float* scale, const float* shift) {
  alignas(64) float buffers[3][kTileValues];
  const Affine terms{
      as_floats(k.feats + at, count, buffers[0]), scale, shift,
      k.residual != nullptr ? as_floats(k.residual + at, count, buffers[1]) : nullptr};
  store_floats(k.out + at, count, [&](float* results) {
    if (k.activation.kind == ActivationKind::none) return apply_affine(terms, count, results);
    const bool is_bare = scale == nullptr && shift == nullptr && k.residual == nullptr;
    if (!is_bare) apply_affine(terms, count, buffers[2]);
    apply_activation(k.activation, is_bare ? terms.values : buffers[2], count, results);
  });
}

/// A transposing copy in squares, so that each cache line of the strided side is fetched once.
template <class Copy>
void copy_in_squares(std::int64_t rows, std::int64_t cols, const Copy& kernel) {
  constexpr std::int64_t kSide = 64;
  const std::int64_t across = ceil_div(cols, kSide);
  const std::int64_t area = std::min(rows, kSide) * std::min(cols, kSide);
  parallel_for(ceil_div(rows, kSide) * across, kTaskValues / area, [&](auto begin, auto end) {
    const Copy local = kernel;
    for (std::int64_t square = begin; square < end; ++square) {
      const std::int64_t top = square / across * kSide;
      const std::int64_t left = square % across * kSide;
      for (std::int64_t row = top; row < std::min(top + kSide, rows); ++row)
        local(row, left, std::min(left + kSide, cols));
    }
  });
}

/// Runs SIMD loops in place of the portable kernels that have one.
struct Executor : host::Executor<false> {
  using Plain = host::Executor<false>;
  using Plain::for_each;
  using Plain::for_each_row;
  using Plain::for_each_span;

  template <class Scale>
  static void for_each(const Context& /*ctx*/, std::int64_t groups,
                       const portable::Quantize<Scale>& k) {
    parallel_for(groups, 256, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t group = begin; group < end; ++group) k(group);
    });
  }

  /// Its values may be up to 16 bytes wide, so tasks are measured in bytes.
  template <class T>
  static void for_each_span(const Context& ctx, std::int64_t rows, std::int64_t cols,
                            const portable::Copy<T, T>& k) {
    constexpr std::int64_t kTaskBytes = 128 << 10;
    constexpr std::int64_t kSize = sizeof(T);
    const auto& axes = k.shape.axes;
    if (rows * cols == 0) return;
    if (axes[0].source_step != 1 || axes[0].target_step != 1) return copy_in_squares(rows, cols, k);
    if (k.shape.rank > 2 || cols * kSize < 64) return Plain::for_each_span(ctx, rows, cols, k);
    const bool streams =
        rows * cols * sizeof(T) > kStreamedBytes && cols * kSize >= 256 && k.source != k.target;
    parallel_for(rows * cols, kTaskBytes / kSize, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t row = begin / cols; row * cols < end; ++row) {
        const std::int64_t first = std::max<std::int64_t>(begin - row * cols, 0);
        const std::size_t bytes = (std::min(end - row * cols, cols) - first) * kSize;
        const T* source = k.source + row * axes[1].source_step + first;
        T* target = k.target + row * axes[1].target_step + first;
        if (streams) {
          stream_bytes(source, bytes, target);
        } else {
          std::memmove(target, source, bytes);
        }
      }
      if (streams) end_streams();
    });
  }

  template <NarrowFloat From, NarrowFloat To>
    requires(sizeof(From) != sizeof(To))
  static void for_each_span(const Context& ctx, std::int64_t rows, std::int64_t cols,
                            const portable::Copy<From, To>& k) {
    const auto& axes = k.shape.axes;
    if (k.shape.rank > 2 || axes[0].source_step != 1 || axes[0].target_step != 1)
      return Plain::for_each_span(ctx, rows, cols, k);
    Plain::for_each_span(ctx, rows, cols, [&](auto row, auto first, auto last) {
      convert(k.source + row * axes[1].source_step + first, last - first,
              k.target + row * axes[1].target_step + first);
    });
  }

  template <NarrowFloat T>
  static void for_each_span(const Context& /*ctx*/, std::int64_t rows, std::int64_t cols,
                            const portable::ApplyElementwise<T, float>& k) {
    if (cols == 0) return;
    const RepeatedRow scale(k.scale, cols);
    const RepeatedRow shift(k.shift, cols);
    parallel_for(rows * cols, kTaskValues, [&](std::int64_t first, std::int64_t last) {
      for (std::int64_t at = first; at < last; at += kTileValues) {
        apply_to_tile(k, at, std::min<std::int64_t>(kTileValues, last - at), scale.from(at),
                      shift.from(at));
      }
    });
  }

  template <NarrowFloat T>
  static void for_each_row(const Context& ctx, const Array& rows, const Array& out,
                           const portable::Softmax<T, float>& k) {
    if (k.channels < kFewestChannels) return Plain::for_each_row(ctx, rows, out, k);
    for_each_run(rows.rows(), k.channels, k, norm_microkernels<T>().softmax);
  }

  template <NarrowFloat T>
  static void for_each_span(const Context& ctx, std::int64_t rows, std::int64_t cols,
                            const portable::GatherRows<T, float>& k) {
    if (cols < kFewestChannels || k.reads == 0) return Plain::for_each_span(ctx, rows, cols, k);
    const std::size_t row_bytes = cols * sizeof(T);
    const bool streams = k.reads == 1 && k.weights == nullptr &&
                         rows * row_bytes > kStreamedBytes &&
                         (reinterpret_cast<std::uintptr_t>(k.out) | row_bytes) % 64 == 0;
    const RowMicrokernels<T> loops = row_microkernels<T>();
    for_each_run(rows, k.reads * cols, k, streams ? loops.gather_past_caches : loops.gather);
  }

  template <NarrowFloat T>
  static void for_each_span(const Context& ctx, std::int64_t rows, std::int64_t cols,
                            const portable::ReduceRows<T, float>& k) {
    if (cols < kFewestChannels || rows == 0) return Plain::for_each_span(ctx, rows, cols, k);
    for_each_run(rows, (1 + k.starts[rows] / rows) * cols, k, row_microkernels<T>().reduce);
  }
};

}  // namespace

const ArrayKernels& array_kernels() {
  static const portable::Arrays<Executor> kernels;
  return kernels;
}

}  // namespace voxlace::cpu
