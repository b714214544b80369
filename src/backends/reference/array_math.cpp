#include <numeric>

#include "backends/host/executor.h"
#include "backends/portable/array_math/kernels.h"

namespace voxlace::reference {
namespace {

/// Takes one element at a time, as a GPU's threads do.
struct Executor : host::Executor<true> {
  static constexpr int kTile = 1;

  template <class Kernel>
  static void for_each_range(const Context& /*ctx*/, std::int64_t count, std::int64_t /*cost*/,
                             const Kernel& kernel) {
    for (std::int64_t i = 0; i < count; ++i) kernel(i, i + 1);
  }

  static void sort_rows(const Context& /*ctx*/, const Array& keys, int /*bits*/, const Array& out) {
    for (std::int64_t first = 0; first < keys.size(); first += keys.cols()) {
      const std::span order = out.span<std::int64_t>().subspan(first, keys.cols());
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(
          order, {}, [&](std::int64_t i) { return keys.data<std::uint64_t>()[first + i]; });
    }
  }
};

const portable::ArrayMath<Executor> kKernels;

}  // namespace

const ArrayMathKernels& array_math_kernels() { return kKernels; }

}  // namespace voxlace::reference
