#include "backends/cuda/executor.cuh"
#include "backends/portable/array_math/kernels.h"

namespace voxlace::cuda {
namespace {

template <class Kernel>
struct RangeOfOne {
  Kernel kernel;

  __device__ void operator()(std::int64_t i) const { kernel(i, i + 1); }
};

/// Sorts all rows at once: a row's number leads its keys, from the digit at `row_shift` on.
struct KeysInRows {
  const std::uint64_t* keys;
  int cols;
  int row_shift;
  int count;
  int bits;

  __device__ KeysInRows bind() const { return *this; }
  __device__ std::int32_t item(int position) const { return position; }
  __device__ unsigned window(std::int32_t item, int shift) const {
    const auto row = static_cast<unsigned>(item / cols);
    const int up = row_shift - shift;
    if (up <= 0) return row >> -up;
    return static_cast<unsigned>(keys[item] >> shift) | (up < 32 ? row << up : 0);
  }
};

struct PositionsInRows {
  const std::int32_t* items;
  int cols;
  std::int64_t* out;

  __device__ void operator()(std::int64_t i) const { out[i] = items[i] % cols; }
};

struct ArrayExecutor : Executor {
  static constexpr int kTile = 1;

  template <class Kernel>
  static void for_each_range(const Context& ctx, std::int64_t count, std::int64_t /*cost*/,
                             const Kernel& kernel) {
    for_each(ctx, count, RangeOfOne<Kernel>{kernel});
  }

  static void sort_rows(const Context& ctx, const Array& keys, int bits, const Array& out) {
    const auto cols = static_cast<int>(keys.cols());
    const auto row_shift = static_cast<int>(round_up(bits, kDigitBits));
    const auto row_bits = static_cast<int>(std::bit_width<std::uint64_t>(keys.rows() - 1));
    const Array items = argsort(ctx, keys.size(),
                                KeysInRows{keys.data<std::uint64_t>(), cols, row_shift,
                                           static_cast<int>(keys.size()), row_shift + row_bits});
    for_each(ctx, out.size(),
             PositionsInRows{items.data<std::int32_t>(), cols, out.data<std::int64_t>()});
  }
};

template <class T>
struct ScatterAtomically {
  using Signed = std::conditional_t<sizeof(T) == 8, long long, int>;
  using Unsigned = std::make_unsigned_t<Signed>;

  Combiner combiner;
  const std::int32_t* rows;
  const T* values;
  T* out;
  std::int64_t cols;

  __device__ void operator()(std::int64_t entry, std::int64_t col, std::int64_t /*end*/) const {
    if (rows[entry] < 0) return;
    T* target = out + rows[entry] * cols + col;
    const T value = values[entry * cols + col];
    if (combiner == Combiner::sum) {
      atomicAdd(reinterpret_cast<Unsigned*>(target), static_cast<Unsigned>(value));
    } else if (combiner == Combiner::max) {
      atomicMax(reinterpret_cast<Signed*>(target), static_cast<Signed>(value));
    } else {
      atomicMin(reinterpret_cast<Signed*>(target), static_cast<Signed>(value));
    }
  }
};

struct ArrayMath final : portable::ArrayMath<ArrayExecutor> {
  /// Where the order cannot matter, no sort is needed, and a crowded row is not left to one thread.
  void scatter(const Context& ctx, Combiner combiner, const Array& rows, const Array& values,
               const Array& out) const override {
    if ((out.dtype() != DType::int32 && out.dtype() != DType::int64) ||
        combiner == Combiner::replace || combiner == Combiner::prod) {
      return portable::ArrayMath<ArrayExecutor>::scatter(ctx, combiner, rows, values, out);
    }
    visit_among<std::int32_t, std::int64_t>(out.dtype(), [&]<class T>() {
      Executor::for_each_span(ctx, values.rows(), values.cols(),
                              ScatterAtomically<T>{combiner, rows.data<std::int32_t>(),
                                                   values.data<T>(), out.data<T>(), out.cols()});
    });
  }
};

const ArrayMath kKernels;

}  // namespace

const ArrayMathKernels& array_math_kernels() { return kKernels; }

}  // namespace voxlace::cuda
