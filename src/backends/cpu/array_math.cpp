#include <hwy/contrib/sort/vqsort.h>

#include <bit>

#include "backends/host/executor.h"
#include "backends/portable/array_math/kernels.h"

namespace voxlace::cpu {
namespace {

/// Sorts each key with its position in the low bits: in one word if both fit, and else in two.
void sort_row(const hwy::Sorter& sorter, std::span<std::uint64_t> keys, std::int64_t* order) {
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
    parallel_for(count, round_up(ceil_div(kTaskSteps, cost), 32), kernel);
  }

  /// Likewise with at most one range for each thread, for a job of that many steps.
  template <class Kernel>
  static void for_each_share(const Context& /*ctx*/, std::int64_t count, std::int64_t steps,
                             const Kernel& kernel) {
    const auto shares = std::clamp<std::int64_t>(steps / kTaskSteps, 1, get_num_threads());
    parallel_for(count, ceil_div(count, shares), kernel);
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

const portable::ArrayMath<Executor> kKernels;

}  // namespace

const ArrayMathKernels& array_math_kernels() { return kKernels; }

}  // namespace voxlace::cpu
