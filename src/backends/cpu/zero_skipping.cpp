#include "backends/cpu/zero_skipping.h"

#include <algorithm>
#include <type_traits>

#include "backends/cpu/instruction_sets.h"
#include "core/arithmetic.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/zero_skipping.cpp"
#include <hwy/foreach_target.h>  // Includes this file again for each instruction set.
#include <hwy/highway.h>

#include "backends/cpu/vector_sizes.h"

HWY_BEFORE_NAMESPACE();
namespace voxlace::cpu::HWY_NAMESPACE {
namespace {

// Only these instruction sets have been timed.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2

namespace hn = hwy::HWY_NAMESPACE;

/// A block of weights stays in the first cache while a group of rows meets it. Eight chains of
/// multiply-adds keep two pipelines full, and the depth has a bit for each value in one register.
constexpr int kBlockVectors = 8;
constexpr std::int64_t kBlockDepth = 64;
constexpr std::int64_t kGroupRows = 96;

/// A bit for each of `count` values that is not zero. NaN is not zero.
template <class Real>
HWY_INLINE std::uint64_t nonzero_bits(const Real* values, std::int64_t count) {
  const hn::ScalableTag<Real> tag;
  std::uint64_t zeros = 0;
  for (std::int64_t i = 0; i < count; i += kLanes<Real>) {
    std::uint64_t bits = 0;
    hn::StoreMaskBits(tag, hn::Eq(hn::LoadU(tag, values + i), hn::Zero(tag)),
                      reinterpret_cast<std::uint8_t*>(&bits));
    zeros |= bits << i;
  }
  return zeros ^ (~std::uint64_t{0} >> (64 - count));
}

/// The weights from (top, column) on. They lie in several panels, of which the last may be narrow.
template <int Vectors, class Real>
class WeightBlock {
 public:
  HWY_INLINE WeightBlock(const RowProducts<Real>& p, std::int64_t top, std::int64_t column) {
    for (int v = 0; v < Vectors; v += kTileVectors)
      panels_[v / kTileVectors] = p.right + (column + v * kLanes<Real>)*p.depth + top * step(v);
  }

  [[nodiscard]] HWY_INLINE auto load(std::int64_t k, int v) const {
    return hn::LoadU(hn::ScalableTag<Real>(), address(k, v));
  }

  /// Row k of the block below, for the second cache.
  HWY_INLINE void fetch_below(std::int64_t k) const {
#pragma GCC unroll 8
    for (int v = 0; v < Vectors; v += kLine<Real> / kLanes<Real>)
      __builtin_prefetch(address(kBlockDepth + k, v), 0, 2);
  }

 private:
  [[nodiscard]] HWY_INLINE const Real* address(std::int64_t k, int v) const {
    return panels_[v / kTileVectors] + k * step(v) + v % kTileVectors * kLanes<Real>;
  }

  static constexpr std::int64_t step(int v) {
    return std::min(kTileVectors, Vectors - v + v % kTileVectors) * kLanes<Real>;
  }

  const Real* panels_[ceil_div(Vectors, kTileVectors)];
};

/// Carries each row's chains through one block. Between blocks they wait in `unfinished`.
template <int Vectors, class Real>
HWY_NOINLINE void multiply_block(const RowProducts<Real> p, std::int64_t top, std::int64_t column,
                                 Real* unfinished) {
  if constexpr (Vectors > 1) {
    if (p.width - column < Vectors * kLanes<Real>)
      return multiply_block<Vectors - 1>(p, top, column, unfinished);
  }
  const hn::ScalableTag<Real> tag;
  const WeightBlock<Vectors, Real> weights(p, top, column);
  const std::int64_t depth = std::min(kBlockDepth, p.depth - top);
  const std::int64_t unfetched = std::min(kBlockDepth, p.depth - top - depth);
  // A row's last step is always mispredicted. With its bits at hand early, that costs little.
  std::uint64_t next = nonzero_bits(p.left[0] + top, depth);
  std::uint64_t after_next = nonzero_bits(p.left[1] + top, depth);
  for (std::int64_t r = 0; r < p.count; ++r, unfinished += Vectors * kLanes<Real>) {
    std::uint64_t bits = next;
    next = after_next;
    after_next = nonzero_bits(p.left[r + 2] + top, depth);
    for (std::int64_t k = 0; k < depth; k += kLine<Real>)
      __builtin_prefetch(p.left[r + p.fetch_ahead] + top + k);
    for (std::int64_t k = r; k < unfetched; k += p.count) weights.fetch_below(k);

    hn::Vec<decltype(tag)> chains[Vectors];
#pragma GCC unroll 8
    for (int v = 0; v < Vectors; ++v)
      chains[v] = top == 0 ? hn::Zero(tag) : hn::Load(tag, unfinished + v * kLanes<Real>);

    const Real* values = p.left[r] + top;
    for (; bits != 0; bits &= bits - 1) {
      const auto k = static_cast<std::int64_t>(hwy::Num0BitsBelowLS1Bit_Nonzero64(bits));
      const auto value = hn::Set(tag, values[k]);
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; ++v)
        chains[v] = hn::MulAdd(value, weights.load(k, v), chains[v]);
    }

    Real* sums = p.sums[r] + column;
#pragma GCC unroll 8
    for (int v = 0; v < Vectors; ++v, sums += kLanes<Real>) {
      if (top + depth < p.depth) {
        hn::Store(chains[v], tag, unfinished + v * kLanes<Real>);
      } else {
        hn::StoreU(hn::Add(chains[v], hn::LoadU(tag, sums)), tag, sums);
      }
    }
  }
}

template <class Real>
void multiply_add(const RowProducts<Real>& products) {
  constexpr std::int64_t kBlockWidth = kBlockVectors * kLanes<Real>;
  alignas(64) Real unfinished[kGroupRows * kBlockWidth];
  RowProducts<Real> group = products;
  for (std::int64_t rows = products.count; rows > 0; rows -= group.count) {
    group.count = ceil_div(rows, ceil_div(rows, kGroupRows));
    for (std::int64_t column = 0; column < group.width; column += kBlockWidth) {
      for (std::int64_t top = 0; top < group.depth; top += kBlockDepth)
        multiply_block<kBlockVectors>(group, top, column, unfinished);
    }
    group.left += group.count;
    group.sums += group.count;
  }
}

/// The share of values that are not zero, in a few rows from all over the scene.
template <class Real>
double sampled_density(const InputRows<Real>& input) {
  const std::int64_t samples = std::min<std::int64_t>(input.count, 64);
  std::int64_t zeros = 0;
  for (std::int64_t i = 0; i < samples; ++i) {
    const Real* row = input.values + input.rows[i * input.count / samples] * input.depth;
    zeros += std::count(row, row + input.depth, Real{0});
  }
  return 1 - static_cast<double>(zeros) / static_cast<double>(samples * input.depth);
}

template <class Real>
void choose(Microkernels<Real>* kernels, const InputRows<Real>& input, std::int64_t width) {
  if (input.count == 0 || input.depth % kLanes<Real> != 0) return;
  // A full block breaks even at about 70%. A narrow one waits for its chains, so it needs more
  // zeros.
  const std::int64_t vectors = width / kLanes<Real>;
  const std::int64_t chains = vectors / ceil_div(vectors, kBlockVectors);
  if (sampled_density(input) < std::min(0.65, 0.1 * static_cast<double>(chains)))
    kernels->multiply_add = multiply_add<Real>;
}

#else

template <class Real>
void choose(Microkernels<Real>* /*kernels*/, const InputRows<Real>& /*input*/,
            std::int64_t /*width*/) {}

#endif

}  // namespace

void choose_single(Microkernels<float>* kernels, const InputRows<float>& input,
                   std::int64_t width) {
  choose(kernels, input, width);
}

void choose_double(Microkernels<double>* kernels, const InputRows<double>& input,
                   std::int64_t width) {
  choose(kernels, input, width);
}

}  // namespace voxlace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlace::cpu {

HWY_EXPORT(choose_single);
HWY_EXPORT(choose_double);

template <class Real>
void skip_zeros_if_faster(Microkernels<Real>& kernels, const InputRows<Real>& input,
                          std::int64_t width) {
  if constexpr (std::is_same_v<Real, float>) {
    HWY_DYNAMIC_DISPATCH(choose_single)(&kernels, input, width);
  } else {
    HWY_DYNAMIC_DISPATCH(choose_double)(&kernels, input, width);
  }
}
template void skip_zeros_if_faster(Microkernels<float>&, const InputRows<float>&, std::int64_t);
template void skip_zeros_if_faster(Microkernels<double>&, const InputRows<double>&, std::int64_t);

}  // namespace voxlace::cpu
#endif
