#include <algorithm>
#include <tuple>

#include "backends/cpu/instruction_sets.h"
#include "backends/cpu/sparse/products.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/sparse/microkernels.cpp"
#include <hwy/foreach_target.h>  // Includes this file again for each instruction set.
#include <hwy/highway.h>

#include "backends/cpu/vector_sizes.h"

HWY_BEFORE_NAMESPACE();
namespace voxlace::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int kPanelVectors = 4;
/// How many entries ahead the rows of a dense operand are fetched.
constexpr std::int64_t kFetchAhead = 16;

/// Entries that are multiplied at a time, for one column.
constexpr std::int64_t kBlock = 512;

/// Gather instructions are no faster than these scalar loads.
template <class Real>
HWY_INLINE void multiply_terms(const Real* values, const std::int32_t* indices, const Real* x,
                               std::int64_t count, Real* HWY_RESTRICT terms) {
  std::int64_t i = 0;
  for (; i + kLine<Real> <= count; i += kLine<Real>) {
    __builtin_prefetch(values + i + kBlock);
    __builtin_prefetch(indices + i + kBlock);
    for (int j = 0; j < kLine<Real>; ++j) terms[i + j] = values[i + j] * x[indices[i + j]];
  }
  for (; i < count; ++i) terms[i] = values[i] * x[indices[i]];
}

/// One column. A block's terms are made before any row is summed, so that no mispredicted end of a
/// row holds up the scattered loads.
template <class Real>
HWY_NOINLINE void multiply_vector(const ShareProduct<Real> p) {
  const hn::ScalableTag<Real> tag;
  alignas(64) Real terms[kBlock + kLanes<Real>] = {};
  auto sum = hn::Zero(tag);
  std::int64_t row = p.begin.row;
  for (std::int64_t first = p.begin.entry; first <= p.end.entry; first += kBlock) {
    const std::int64_t count = std::min(kBlock, p.end.entry - first);
    multiply_terms(p.values + first, p.indices + first, p.x, count, terms);
    for (std::int64_t at = 0;; ++row) {
      const std::int64_t row_end = row < p.end.row ? p.indptr[row + 1] - first : count + 1;
      const std::int64_t end = std::min(row_end, count);
      for (; at + kLanes<Real> < end; at += kLanes<Real>)
        sum = hn::Add(sum, hn::LoadU(tag, terms + at));
      const auto is_in_row = hn::FirstN(tag, static_cast<std::size_t>(end - at));
      sum = hn::Add(sum, hn::IfThenElseZero(is_in_row, hn::LoadU(tag, terms + at)));
      if (row_end > count) break;
      p.out[row] = hn::GetLane(hn::SumOfLanes(tag, sum));
      sum = hn::Zero(tag);
      at = end;
    }
  }
  *p.carry = hn::GetLane(hn::SumOfLanes(tag, sum));
}

/// Whether most rows are as long as the one before, as a stencil's are.
template <class Real>
bool has_even_rows(const ShareProduct<Real>& p) {
  constexpr std::int64_t kSample = 32;
  if (p.end.row - p.begin.row <= kSample) return false;
  const std::int32_t* starts = p.indptr + p.begin.row;
  std::int64_t alike = 0;
  for (std::int64_t i = 1; i <= kSample; ++i)
    alike += starts[i + 1] - starts[i] == starts[i] - starts[i - 1] ? 1 : 0;
  return 4 * alike >= 3 * kSample;
}

/// One column, row by row: the quicker way where the ends of rows can be predicted.
template <class Real>
HWY_NOINLINE void multiply_even_rows(const ShareProduct<Real> p) {
  constexpr int kRun = 8;
  const hn::CappedTag<Real, 1> tag;
  std::int64_t at = p.begin.entry;
  const auto plus_term = [&](auto sum, std::int64_t entry) HWY_ATTR {
    return hn::MulAdd(hn::LoadU(tag, p.values + entry), hn::LoadU(tag, p.x + p.indices[entry]),
                      sum);
  };
  const auto sum_until = [&](std::int64_t end) HWY_ATTR {
    auto even = hn::Zero(tag);
    auto odd = hn::Zero(tag);
    for (;; at += kRun) {
      __builtin_prefetch(p.values + at + kBlock);
      __builtin_prefetch(p.indices + at + kBlock);
      if (at + kRun > end) break;
      for (int i = 0; i < kRun; i += 2) {
        even = plus_term(even, at + i);
        odd = plus_term(odd, at + i + 1);
      }
    }
    for (; at < end; ++at) even = plus_term(even, at);
    return hn::GetLane(hn::Add(even, odd));
  };
  for (std::int64_t row = p.begin.row; row < p.end.row; ++row)
    p.out[row] = sum_until(p.indptr[row + 1]);
  *p.carry = sum_until(p.end.entry);
}

/// The `width` columns from `first` on, summed in registers. The last vector ends with the panel
/// and may overlap the one before, so no column needs a mask.
template <int Lanes, int Vectors, class Real>
HWY_NOINLINE void multiply_panel(const ShareProduct<Real> p, std::int64_t first,
                                 std::int64_t width) {
  const hn::CappedTag<Real, Lanes> tag;
  const auto column = [&](int v) { return first + (v + 1 < Vectors ? v * Lanes : width - Lanes); };
  std::int64_t at = p.begin.entry;
  const auto sum_until = [&](std::int64_t end, Real* out) HWY_ATTR {
    hn::Vec<decltype(tag)> sums[Vectors];
#pragma GCC unroll 4
    for (auto& sum : sums) sum = hn::Zero(tag);
    for (; at < end; ++at) {
      const Real* row = p.x + p.indices[at] * p.depth;
      const Real* upcoming = p.x + p.indices[std::min(at + kFetchAhead, p.end.entry - 1)] * p.depth;
      const auto value = hn::Set(tag, p.values[at]);
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) {
        if (v * Lanes % kLine<Real> == 0) __builtin_prefetch(upcoming + column(v));
        sums[v] = hn::MulAdd(value, hn::LoadU(tag, row + column(v)), sums[v]);
      }
    }
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) hn::StoreU(sums[v], tag, out + column(v));
  };
  for (std::int64_t row = p.begin.row; row < p.end.row; ++row)
    sum_until(p.indptr[row + 1], p.out + row * p.depth);
  if (at < p.end.entry) sum_until(p.end.entry, p.carry);
}

/// Picks the fewest and widest vectors that fit `width`.
template <int Lanes, int Vectors, class Real>
void multiply_columns(const ShareProduct<Real>& p, std::int64_t first, std::int64_t width) {
  if constexpr (Vectors > 1) {
    if (width <= (Vectors - 1) * Lanes)
      return multiply_columns<Lanes, Vectors - 1>(p, first, width);
  } else if constexpr (Lanes > 1) {
    if (width < Lanes) return multiply_columns<Lanes / 2, 2>(p, first, width);
  }
  multiply_panel<Lanes, Vectors>(p, first, width);
}

template <class Real>
void multiply(const ShareProduct<Real>& p) {
  if (p.depth == 1) return has_even_rows(p) ? multiply_even_rows(p) : multiply_vector(p);
  constexpr std::int64_t kWidth = kPanelVectors * kLanes<Real>;
  for (std::int64_t first = 0; first < p.depth; first += kWidth)
    multiply_columns<kLanes<Real>, kPanelVectors>(p, first, std::min(kWidth, p.depth - first));
}

/// With the widest vectors that fit, and narrower ones for what is left.
template <int Lanes, class Real>
HWY_INLINE Real dot(const Real* x, const Real* y, std::int64_t count) {
  const hn::CappedTag<Real, Lanes> tag;
  Real total = 0;
  std::int64_t i = 0;
  if (count >= Lanes) {
    auto sum = hn::Zero(tag);
    for (; i + Lanes <= count; i += Lanes)
      sum = hn::MulAdd(hn::LoadU(tag, x + i), hn::LoadU(tag, y + i), sum);
    total = hn::GetLane(hn::SumOfLanes(tag, sum));
  }
  if constexpr (Lanes > 1) {
    if (i < count) total += dot<(Lanes > 4 ? 4 : 1)>(x + i, y + i, count - i);
  }
  return total;
}

template <class Real>
void sample(const ShareSamples<Real>& samples) {
  const ShareSamples<Real> p = samples;
  const std::int64_t fetched = std::min(p.depth, 4 * kLine<Real>);
  for (std::int64_t row = p.begin.row, at = p.begin.entry; at < p.end.entry; ++at) {
    while (p.indptr[row + 1] <= at) ++row;
    const Real* upcoming = p.y + p.indices[std::min(at + kFetchAhead, p.end.entry - 1)] * p.depth;
    for (std::int64_t i = 0; i < fetched; i += kLine<Real>) __builtin_prefetch(upcoming + i);
    p.out[at] = dot<kLanes<Real>>(p.x + row * p.depth, p.y + p.indices[at] * p.depth, p.depth);
  }
}

}  // namespace

void list_share_kernels(ShareKernels<float>* single, ShareKernels<double>* twice) {
  *single = {multiply<float>, sample<float>};
  *twice = {multiply<double>, sample<double>};
}

}  // namespace voxlace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlace::cpu {
namespace {
HWY_EXPORT(list_share_kernels);
}

template <class Real>
ShareKernels<Real> vector_share_kernels() {
  std::tuple<ShareKernels<float>, ShareKernels<double>> kernels;
  HWY_DYNAMIC_DISPATCH(list_share_kernels)(&std::get<0>(kernels), &std::get<1>(kernels));
  return std::get<ShareKernels<Real>>(kernels);
}
template ShareKernels<float> vector_share_kernels();
template ShareKernels<double> vector_share_kernels();

}  // namespace voxlace::cpu
#endif
