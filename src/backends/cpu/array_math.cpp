#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <bit>
#include <vector>

#include "backends/cpu/array_microkernels.h"
#include "backends/host/executor.h"
#include "backends/portable/array_math/kernels.h"

namespace voxlace::cpu {
namespace {

/// Up to here, counting the keys before each one is quicker than a sort.
constexpr std::size_t kMostRanked = 32;

/// Sorts each key with its position in the low bits: in one word if both fit, and else in two.
void sort_row(const hwy::Sorter& sorter, std::span<std::uint64_t> keys, std::int64_t* order) {
  if (keys.size() <= kMostRanked) {
    for (std::size_t i = 0; i < keys.size(); ++i) {
      std::size_t rank = 0;
      for (std::size_t j = 0; j < i; ++j) rank += keys[j] <= keys[i] ? 1 : 0;
      for (std::size_t j = i + 1; j < keys.size(); ++j) rank += keys[j] < keys[i] ? 1 : 0;
      order[rank] = static_cast<std::int64_t>(i);
    }
    return;
  }
  const auto [least, greatest] = std::ranges::minmax(keys);
  const auto position_bits = static_cast<int>(std::bit_width(keys.size() - 1));
  if (static_cast<int>(std::bit_width(greatest - least)) + position_bits <= 64) {
    for (std::size_t i = 0; i < keys.size(); ++i) keys[i] = (keys[i] - least) << position_bits | i;
    sorter(keys.data(), keys.size(), hwy::SortAscending());
    const std::uint64_t mask = (std::uint64_t{1} << position_bits) - 1;
    for (std::size_t i = 0; i < keys.size(); ++i)
      order[i] = static_cast<std::int64_t>(keys[i] & mask);
    return;
  }
  std::vector<hwy::uint128_t> pairs(keys.size());
  for (std::size_t i = 0; i < keys.size(); ++i) pairs[i] = {.lo = i, .hi = keys[i]};
  sorter(pairs.data(), pairs.size(), hwy::SortAscending());
  for (std::size_t i = 0; i < keys.size(); ++i) order[i] = static_cast<std::int64_t>(pairs[i].lo);
}

struct Executor : host::Executor<false> {
  static constexpr int kTile = 512;
  /// The steps that are worth a task.
  static constexpr std::int64_t kTaskSteps = 1 << 16;

  template <class Kernel>
  static void for_each_range(const Context& /*ctx*/, std::int64_t count, std::int64_t cost,
                             const Kernel& kernel) {
    parallel_for(count, ceil_div(kTaskSteps, cost), kernel);
  }

  /// Likewise with at most one range for each thread, for a job of that many steps.
  template <class Kernel>
  static void for_each_share(const Context& /*ctx*/, std::int64_t count, std::int64_t steps,
                             const Kernel& kernel) {
    const auto shares = std::clamp<std::int64_t>(steps / kTaskSteps, 1, get_num_threads());
    parallel_for(count, ceil_div(count, shares), kernel);
  }

  static VectorFunction vector_function(Function function) {
    return array_microkernels().vector_function(function);
  }

  static void sort_rows(const Context& /*ctx*/, const Array& keys, int /*bits*/, const Array& out) {
    const std::int64_t cols = keys.cols();
    parallel_for(keys.rows(), ceil_div(kTaskSteps / 8, cols), [&](auto first, auto last) {
      const hwy::Sorter sorter;
      for (std::int64_t row = first; row < last; ++row) {
        sort_row(sorter, keys.span<std::uint64_t>().subspan(row * cols, cols),
                 out.data<std::int64_t>() + row * cols);
      }
    });
  }
};

struct ArrayMath final : portable::ArrayMath<Executor> {
  void matmul(const Context& ctx, const Array& lhs, const Array& rhs,
              const Array& out) const override {
    const std::int64_t rows = out.cols();
    const std::int64_t depth = rhs.cols();
    const std::int64_t cols = out.shape()[2];
    if (out.dtype() != DType::float32 || std::min({rows, depth, cols}) < portable::kWideSpan) {
      return portable::ArrayMath<Executor>::matmul(ctx, lhs, rhs, out);
    }
    constexpr std::int64_t kBandRows = 96;
    const std::int64_t bands = ceil_div(rows, kBandRows);
    const auto multiply = array_microkernels().multiply;
    const auto multiply_bands = [&](std::int64_t first, std::int64_t last) {
      for (std::int64_t band = first; band < last; ++band) {
        const std::int64_t item = band / bands;
        const std::int64_t top = band % bands * kBandRows;
        multiply(lhs.data<float>() + (item * rows + top) * depth,
                 rhs.data<float>() + item * depth * cols, std::min(kBandRows, rows - top), depth,
                 cols, out.data<float>() + (item * rows + top) * cols);
      }
    };
    Executor::for_each_range(ctx, out.rows() * bands, depth * cols, multiply_bands);
  }
};

const ArrayMath kKernels;

}  // namespace

const ArrayMathKernels& array_math_kernels() { return kKernels; }

}  // namespace voxlace::cpu
