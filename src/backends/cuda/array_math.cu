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
  __device__ unsigned digit(std::int32_t item, int shift) const {
    return shift < row_shift ? static_cast<unsigned>(keys[item] >> shift)
                             : static_cast<unsigned>(item / cols) >> (shift - row_shift);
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

const portable::ArrayMath<ArrayExecutor> kKernels;

}  // namespace

const ArrayMathKernels& array_math_kernels() { return kKernels; }

}  // namespace voxlace::cuda
