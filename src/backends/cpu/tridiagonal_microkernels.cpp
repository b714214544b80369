#include "backends/cpu/tridiagonal_microkernels.h"

#include <algorithm>
#include <tuple>

#include "backends/cpu/instruction_sets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/tridiagonal_microkernels.cpp"
#include <hwy/foreach_target.h>  // Includes this file again for each instruction set.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace voxlace::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using portable::TridiagonalBatch;

/// Transposes a square of values. Each round of parting even from odd lanes rotates the bits of an
/// element's position by one.
template <class Tag, int Lanes>
HWY_INLINE void transpose(hn::Vec<Tag> (&square)[Lanes]) {
  if constexpr (Lanes > 1) {
#pragma GCC unroll 4
    for (int round = 1; round < Lanes; round *= 2) {
      hn::Vec<Tag> parted[Lanes];
#pragma GCC unroll 8
      for (int i = 0; i < Lanes / 2; ++i) {
        parted[i] = ConcatEven(Tag(), square[2 * i + 1], square[2 * i]);
        parted[i + Lanes / 2] = ConcatOdd(Tag(), square[2 * i + 1], square[2 * i]);
      }
#pragma GCC unroll 16
      for (int i = 0; i < Lanes; ++i) square[i] = parted[i];
    }
  }
}

/// Systems side by side: vector i of a band holds entry i of each.
template <class Tag>
class Group {
 public:
  using T = hn::TFromD<Tag>;
  static constexpr int kLanes = hn::MaxLanes(Tag());

  static void solve(const TridiagonalBatch<T>& batch, std::int64_t first, T* scratch) {
    const std::int64_t m = batch.first.m;
    const std::int64_t size = m * batch.columns;
    const Group group(batch, first, scratch);
    const portable::Bands<T> a = batch.bands(first);
    group.interleave(a.below, batch.below_step, m - 1, group.below_);
    group.interleave(a.diagonal, batch.diagonal_step, m, group.diagonal_);
    group.interleave(a.above, batch.above_step, m - 1, group.above_);
    put(hn::Zero(Tag()), group.above_, m - 1);
    group.interleave(batch.b + batch.offset(first), size, size, group.values_);
    batch.columns == 1 ? group.sweep<1>() : group.sweep<0>();
    group.separate(batch.x + batch.offset(first), size);
  }

 private:
  using Vector = hn::Vec<Tag>;

  Group(const TridiagonalBatch<T>& batch, std::int64_t first, T* scratch)
      : batch_(batch),
        first_(first),
        count_(std::min<std::int64_t>(kLanes, batch.count - first)),
        below_(scratch),
        diagonal_(below_ + batch.first.m * kLanes),
        above_(diagonal_ + batch.first.m * kLanes),
        values_(above_ + batch.first.m * kLanes) {}

  static HWY_INLINE Vector get(const T* band, std::int64_t i) {
    return hn::Load(Tag(), band + i * kLanes);
  }
  static HWY_INLINE void put(Vector value, T* band, std::int64_t i) {
    hn::Store(value, Tag(), band + i * kLanes);
  }

  /// Spare lanes repeat the last system.
  HWY_NOINLINE void interleave(const T* source, std::int64_t step, std::int64_t size,
                               T* band) const {
    const T* starts[kLanes];
    for (int lane = 0; lane < kLanes; ++lane)
      starts[lane] = source + std::min<std::int64_t>(lane, count_ - 1) * step;
    if (size < kLanes) {
      for (std::int64_t i = 0; i < size * kLanes; ++i) band[i] = starts[i % kLanes][i / kLanes];
      return;
    }
    for (std::int64_t done = 0; done < size; done += kLanes) {
      const std::int64_t at = std::min(done, size - kLanes);
      Vector square[kLanes];
#pragma GCC unroll 16
      for (int lane = 0; lane < kLanes; ++lane) square[lane] = hn::LoadU(Tag(), starts[lane] + at);
      transpose<Tag>(square);
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) put(square[i], band, at + i);
    }
  }

  HWY_NOINLINE void separate(T* x, std::int64_t size) const {
    const std::int64_t count = count_;
    const T* values = values_;
    if (size < kLanes) {
      for (std::int64_t lane = 0; lane < count; ++lane) {
        for (std::int64_t i = 0; i < size; ++i) x[lane * size + i] = values[i * kLanes + lane];
      }
      return;
    }
    for (std::int64_t done = 0; done < size; done += kLanes) {
      const std::int64_t at = std::min(done, size - kLanes);
      Vector square[kLanes];
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) square[i] = get(values, at + i);
      transpose<Tag>(square);
#pragma GCC unroll 16
      for (int lane = 0; lane < kLanes; ++lane) {
        if (lane < count) hn::StoreU(square[lane], Tag(), x + lane * size + at);
      }
    }
  }

  /// Asks for the i-th part of m of the next group's arrays. The sweeps wait on divisions, and
  /// leave the memory idle.
  HWY_INLINE void fetch_ahead(const T* array, std::int64_t step, std::int64_t i) const {
    if (step != 0) __builtin_prefetch(array + (first_ + kLanes) * step + i * kLanes, 0, 2);
  }

  /// Solves in place, for `Columns` right-hand sides or, with 0, any number. The factor's rows take
  /// the place of the bands, with `second` in `below_`.
  template <int Columns>
  HWY_NOINLINE void sweep() const {
    const Tag tag;
    const TridiagonalBatch<T> batch = batch_;
    const std::int64_t m = batch.first.m;
    const std::int64_t k = Columns > 0 ? Columns : batch.columns;
    const bool has_successor = first_ + 2 * kLanes <= batch.count;
    T* HWY_RESTRICT below = below_;
    T* HWY_RESTRICT diagonal = diagonal_;
    T* HWY_RESTRICT above = above_;
    T* HWY_RESTRICT values = values_;
    const Vector zero = hn::Zero(tag);

    Vector lead = get(diagonal, 0);
    Vector trail = get(above, 0);
    auto is_singular = hn::FirstN(tag, 0);
    for (std::int64_t i = 0; i + 1 < m; ++i) {
      if (has_successor) {
        fetch_ahead(batch.first.below, batch.below_step, i);
        fetch_ahead(batch.first.diagonal, batch.diagonal_step, i);
        fetch_ahead(batch.first.above, batch.above_step, i);
      }
      const Vector next[] = {get(below, i), get(diagonal, i + 1), get(above, i + 1)};
      const auto swaps = hn::Gt(hn::Abs(next[0]), hn::Abs(lead));
      const Vector pivot = hn::IfThenElse(swaps, next[0], lead);
      const Vector first = hn::IfThenElse(swaps, next[1], trail);
      const Vector factor = hn::Div(hn::IfThenElse(swaps, lead, next[0]), pivot);
      lead = hn::Sub(hn::IfThenElse(swaps, trail, next[1]), hn::Mul(factor, first));
      trail = hn::IfThenElse(swaps, hn::Mul(hn::Neg(factor), next[2]), next[2]);
      is_singular = hn::Or(is_singular, hn::Eq(pivot, zero));
      put(pivot, diagonal, i);
      put(first, above, i);
      put(hn::IfThenElseZero(swaps, next[2]), below, i);
      for (std::int64_t at = i * k; at < (i + 1) * k; ++at) {
        const Vector carried = get(values, at);
        const Vector fresh = get(values, at + k);
        const Vector kept = hn::IfThenElse(swaps, fresh, carried);
        put(kept, values, at);
        put(hn::Sub(hn::IfThenElse(swaps, carried, fresh), hn::Mul(factor, kept)), values, at + k);
      }
    }
    is_singular = hn::Or(is_singular, hn::Eq(lead, zero));
    report(hn::IfThenElseZero(is_singular, hn::Set(tag, 1)));
    const Vector last_pivot = hn::IfThenElse(is_singular, hn::Set(tag, NAN), lead);

    for (std::int64_t column = 0; column < k; ++column) {
      Vector near = hn::Div(get(values, (m - 1) * k + column), last_pivot);
      Vector far = zero;
      put(near, values, (m - 1) * k + column);
      for (std::int64_t i = m - 2; i >= 0; --i) {
        const std::int64_t at = i * k + column;
        if (has_successor) fetch_ahead(batch.b, m * k, at);
        const Vector rest = hn::Sub(get(values, at), hn::Mul(get(below, i), far));
        far = near;
        near = hn::Div(hn::Sub(rest, hn::Mul(get(above, i), near)), get(diagonal, i));
        put(near, values, at);
      }
    }
  }

  HWY_INLINE void report(Vector is_singular) const {
    T flags[kLanes];
    hn::StoreU(is_singular, Tag(), flags);
    for (std::int64_t lane = 0; lane < count_; ++lane) {
      if (flags[lane] != 0) batch_.report_singular(first_ + lane);
    }
  }

  const TridiagonalBatch<T>& batch_;
  std::int64_t first_;
  std::int64_t count_;
  T* below_;
  T* diagonal_;
  T* above_;
  T* values_;
};

/// Its loops over columns are left to the compiler, which has this instruction set to use.
template <class T>
void across_columns(const TridiagonalBatch<T>& batch, std::int64_t system, std::int64_t first,
                    std::int64_t last, portable::UpperRow<T>* rows) {
  const std::int64_t m = batch.first.m;
  const std::int64_t k = batch.columns;
  const std::int64_t width = last - first;
  const T* b = batch.b + batch.offset(system) + first;
  T* x = batch.x + batch.offset(system) + first;

  portable::Elimination<T> elimination(batch.bands(system));
  if (x != b) std::copy_n(b, width, x);
  for (std::int64_t i = 0; i + 1 < m; ++i) {
    const auto [row, swaps, factor] = elimination.step(i);
    rows[i] = row;
    T* carried = x + i * k;
    const T* fresh = b + (i + 1) * k;
#pragma GCC ivdep
    for (std::int64_t c = 0; c < width; ++c) {
      const T kept = swaps ? fresh[c] : carried[c];
      carried[c + k] = (swaps ? carried[c] : fresh[c]) - factor * kept;
      carried[c] = kept;
    }
  }
  if (first == 0 && elimination.is_singular()) batch.report_singular(system);

  const T last_pivot = elimination.last_pivot();
  for (std::int64_t c = 0; c < width; ++c) x[(m - 1) * k + c] /= last_pivot;
  for (std::int64_t i = m - 2; i >= 0; --i) {
    const portable::UpperRow<T> row = rows[i];
    const bool has_far = i + 2 < m;
    T* unknowns = x + i * k;
#pragma GCC ivdep
    for (std::int64_t c = 0; c < width; ++c) {
      const T rest = unknowns[c] - row.second * (has_far ? unknowns[c + 2 * k] : 0);
      unknowns[c] = (rest - row.first * unknowns[c + k]) / row.pivot;
    }
  }
}

template <class T>
TridiagonalMicrokernels<T> microkernels() {
  using Wide = Group<hn::ScalableTag<T>>;
  using Narrow = Group<hn::CappedTag<T, 16 / sizeof(T)>>;
  return {{Wide::kLanes, Wide::solve}, {Narrow::kLanes, Narrow::solve}, across_columns<T>};
}

}  // namespace

void list_tridiagonal_microkernels(TridiagonalMicrokernels<float>* single,
                                   TridiagonalMicrokernels<double>* twice) {
  *single = microkernels<float>();
  *twice = microkernels<double>();
}

}  // namespace voxlace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlace::cpu {

HWY_EXPORT(list_tridiagonal_microkernels);

template <class T>
TridiagonalMicrokernels<T> tridiagonal_microkernels() {
  std::tuple<TridiagonalMicrokernels<float>, TridiagonalMicrokernels<double>> all;
  HWY_DYNAMIC_DISPATCH(list_tridiagonal_microkernels)(&std::get<0>(all), &std::get<1>(all));
  return std::get<TridiagonalMicrokernels<T>>(all);
}
template TridiagonalMicrokernels<float> tridiagonal_microkernels();
template TridiagonalMicrokernels<double> tridiagonal_microkernels();

}  // namespace voxlace::cpu
#endif
