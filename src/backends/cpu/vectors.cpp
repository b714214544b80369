#include "backends/portable/vectors.h"

#include <algorithm>
#include <concepts>

#include "backends/cpu/kernels.h"
#include "backends/host/executor.h"

namespace voxlace::cpu {
namespace {

struct Executor : host::Executor<false> {
  using Plain = host::Executor<false>;
  using Plain::for_each;

  /// A dot product takes a tile's sums side by side, each in the portable kernel's order.
  template <std::floating_point T>
  static void for_each(const Context& ctx, std::int64_t count, const portable::PartialSums<T>& k) {
    constexpr std::int64_t kSums = 32;
    constexpr std::int64_t kTerms = kSums * portable::PartialSums<T>::kTermsInSum;
    if (k.columns != 1 || k.sums_in_tile != kSums || k.y == nullptr)
      return Plain::for_each(ctx, count, k);
    const std::int64_t tiles_in_item = k.count / kSums;
    parallel_for(count / kSums, 32, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t tile = begin; tile < end; ++tile) {
        const std::int64_t first = tile % tiles_in_item * kTerms;
        if (first + kTerms > k.terms) {
          for (std::int64_t i = 0; i < kSums; ++i) k(tile * kSums + i);
          continue;
        }
        const T* x = k.x + tile / tiles_in_item * k.terms + first;
        const T* y = k.y + (x - k.x);
        double sums[kSums] = {};
        for (std::int64_t at = 0; at < kTerms; at += kSums) {
          for (std::int64_t i = 0; i < kSums; ++i) sums[i] += double{x[at + i]} * y[at + i];
        }
        std::ranges::copy(sums, k.sums + tile * kSums);
      }
    });
  }
};

}  // namespace

const VectorKernels& vector_kernels() {
  static const portable::Vectors<Executor> kernels;
  return kernels;
}

}  // namespace voxlace::cpu
