#include "backends/cpu/tap_microkernels.h"

#include <algorithm>
#include <limits>
#include <tuple>
#include <type_traits>

#include "backends/cpu/instruction_sets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/tap_microkernels.cpp"
#include <hwy/foreach_target.h>  // Includes this file again for each instruction set.
#include <hwy/highway.h>
// After Highway has chosen its instruction sets.
#include <hwy/cache_control.h>

HWY_BEFORE_NAMESPACE();
namespace voxlace::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Edge = RowEdges::Edge;

/// How many edges ahead input rows are fetched.
constexpr std::int64_t kFetchAhead = 32;
static_assert(kFetchAhead <= RowEdges::kSpare);

/// The edges of one output row.
struct Row {
  const Edge* first;
  const Edge* last;
  std::int64_t out;
};

/// `Vectors` vectors of `Tag` from a row's column `col` on.
template <class Tag, int Vectors>
struct Columns {
  using Real = hn::TFromD<Tag>;
  static constexpr std::int64_t kLanes = hn::MaxLanes(Tag());
  static constexpr std::int64_t kCount = Vectors * kLanes;
  /// Row numbers in lanes as wide as the values', so that one mask serves both.
  using Index = std::conditional_t<sizeof(Real) == 4, std::int32_t, double>;
  using IndexTag = hn::Rebind<Index, Tag>;
  using Int32Tag = hn::Rebind<std::int32_t, Tag>;

  std::int64_t col;
  std::int64_t channels;

  template <class T>
  HWY_INLINE T* at(T* array, std::int64_t row, int vector = 0) const {
    return array + row * channels + col + vector * kLanes;
  }

  HWY_INLINE auto load(const Real* array, std::int64_t row, int vector) const {
    return hn::LoadU(Tag(), at(array, row, vector));
  }

  template <class T>
  HWY_INLINE void fetch(const T* array, std::int64_t row) const {
    for (std::int64_t c = 0; c < kCount; c += 64 / sizeof(T))
      __builtin_prefetch(at(array, row) + c);
  }

  HWY_INLINE auto load_rows(const std::int32_t* array, std::int64_t row, int vector) const {
    const auto rows = hn::LoadU(Int32Tag(), at(array, row, vector));
    if constexpr (sizeof(Real) == 4) {
      return rows;
    } else {
      return hn::PromoteTo(IndexTag(), rows);
    }
  }

  HWY_INLINE void store_rows(hn::Vec<IndexTag> rows, std::int32_t* array, std::int64_t row,
                             int vector) const {
    if constexpr (sizeof(Real) == 4) {
      hn::StoreU(rows, Int32Tag(), at(array, row, vector));
    } else {
      hn::StoreU(hn::DemoteTo(Int32Tag(), rows), Int32Tag(), at(array, row, vector));
    }
  }
};

/// Covers a row with calls of `step(columns, arguments...)`, the widest first.
template <class Real, class Step, class... Arguments>
HWY_INLINE void across(std::int64_t channels, const Step& step, const Arguments&... arguments) {
  using Wide = Columns<hn::ScalableTag<Real>, 4>;
  using Pair = Columns<hn::ScalableTag<Real>, 2>;
  using Single = Columns<hn::ScalableTag<Real>, 1>;
  using Narrow = Columns<hn::CappedTag<Real, 16 / sizeof(Real)>, 1>;
  using Lone = Columns<hn::CappedTag<Real, 1>, 1>;
  using Widest = Columns<hn::ScalableTag<Real>, 8>;
  std::int64_t col = 0;
  if constexpr (Step::kFitsEightVectors && sizeof(Real) == 4 && Widest::kCount <= 64) {
    for (; col + Widest::kCount <= channels; col += Widest::kCount)
      step(Widest{col, channels}, arguments...);
  }
  for (; col + Wide::kCount <= channels; col += Wide::kCount)
    step(Wide{col, channels}, arguments...);
  if (col + Pair::kCount <= channels) {
    step(Pair{col, channels}, arguments...);
    col += Pair::kCount;
  }
  if (col + Single::kCount <= channels) {
    step(Single{col, channels}, arguments...);
    col += Single::kCount;
  }
  for (; col + Narrow::kCount <= channels; col += Narrow::kCount)
    step(Narrow{col, channels}, arguments...);
  for (; col < channels; ++col) step(Lone{col, channels}, arguments...);
}

template <class Real, class Step, class... Arguments>
HWY_INLINE void each_row(const RowEdges& rows, std::int64_t channels, const Step& step,
                         const Arguments&... arguments) {
  const Edge* edges = rows.edges.data();
  const std::int32_t* starts = rows.starts.data();
  const std::int32_t* out_rows = rows.out_rows;
  for (std::int64_t r = 0, count = rows.count; r < count; ++r) {
    const std::int64_t upcoming = out_rows[std::min(r + 8, count - 1)];
    across<Real>(channels, step, Row{edges + starts[r], edges + starts[r + 1], out_rows[r]},
                 upcoming, arguments...);
  }
}

/// The lowest row that holds `maxima`. The rows are still in the cache.
template <class Tag, int Vectors, class Real>
HWY_INLINE void find_winners(const Columns<Tag, Vectors>& columns, const Row& row,
                             const TapJob<Real>& job, const hn::Vec<Tag> (&maxima)[Vectors]) {
  using Index = typename Columns<Tag, Vectors>::Index;
  const hn::Rebind<Index, Tag> tag;
  hn::Vec<decltype(tag)> winners[Vectors];
  for (auto& lanes : winners)
    lanes = hn::Set(tag, row.first == row.last ? -1 : std::numeric_limits<std::int32_t>::max());
  for (const Edge* edge = row.first; edge != row.last; ++edge) {
    const auto in_row = hn::Set(tag, edge->in_row);
#pragma GCC unroll 8
    for (int v = 0; v < Vectors; ++v) {
      const auto value = columns.load(job.feats, edge->in_row, v);
      const auto holds = hn::RebindMask(tag, hn::Or(hn::Eq(value, maxima[v]), hn::IsNaN(value)));
      winners[v] = hn::IfThenElse(holds, hn::Min(winners[v], in_row), winners[v]);
    }
  }
  for (int v = 0; v < Vectors; ++v) columns.store_rows(winners[v], job.winners, row.out, v);
}

template <TapRule Rule>
struct Reduce {
  static constexpr bool kFitsEightVectors = Rule != TapRule::argmax;

  template <class Tag, int Vectors, class Real>
  HWY_INLINE void operator()(const Columns<Tag, Vectors>& columns, const Row& row,
                             std::int64_t upcoming, const TapJob<Real>& job) const {
    constexpr bool kIsMax = Rule == TapRule::max || Rule == TapRule::argmax;
    constexpr Real kLowest = -std::numeric_limits<Real>::infinity();
    const Tag tag;
    if (!job.streams) columns.fetch(job.out, upcoming);
    if (Rule == TapRule::argmax) columns.fetch(job.winners, upcoming);
    hn::Vec<Tag> results[Vectors];
#pragma GCC unroll 8
    for (int v = 0; v < Vectors; ++v) {
      results[v] = Rule == TapRule::depthwise && job.bias != nullptr
                       ? columns.load(job.bias, 0, v)
                       : hn::Set(tag, kIsMax && row.first != row.last ? kLowest : 0);
    }
    Real total = 0;
    for (const Edge* edge = row.first; edge != row.last; ++edge) {
      columns.fetch(job.feats, edge[kFetchAhead].in_row);
      if (Rule == TapRule::route) columns.fetch(job.winners, edge[kFetchAhead].in_row);
      if (Rule == TapRule::sum) total += job.weights[edge->tap];
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; ++v) {
        const auto value = columns.load(job.feats, edge->in_row, v);
        auto& result = results[v];
        if constexpr (Rule == TapRule::sum) {
          result = hn::MulAdd(value, hn::Set(tag, job.weights[edge->tap]), result);
        } else if constexpr (Rule == TapRule::depthwise) {
          result = hn::MulAdd(value, columns.load(job.weights, edge->tap, v), result);
        } else if constexpr (kIsMax) {
          result = hn::IfThenElse(hn::Or(hn::Gt(value, result), hn::IsNaN(value)), value, result);
        } else {
          const auto winners = columns.load_rows(job.winners, edge->in_row, v);
          const auto won = hn::Eq(winners, hn::Set(hn::DFromV<decltype(winners)>(), row.out));
          result = hn::Add(result, hn::IfThenElseZero(hn::RebindMask(tag, won), value));
        }
      }
    }
    if constexpr (Rule == TapRule::argmax) find_winners(columns, row, job, results);
    const bool divides = Rule == TapRule::sum && job.is_average && total != 0;
#pragma GCC unroll 8
    for (int v = 0; v < Vectors; ++v) {
      const auto result = divides ? hn::Div(results[v], hn::Set(tag, total)) : results[v];
      if (std::is_same_v<Tag, hn::ScalableTag<Real>> && job.streams) {
        hn::Stream(result, tag, columns.at(job.out, row.out, v));
      } else {
        hn::StoreU(result, tag, columns.at(job.out, row.out, v));
      }
    }
  }
};

template <TapRule Rule, class Real>
HWY_NOINLINE void reduce_by(const TapJob<Real> job, const RowEdges& rows) {
  each_row<Real>(rows, job.channels, Reduce<Rule>(), job);
  if (job.streams) hwy::FlushStream();
}

template <class Real>
void reduce(const TapJob<Real>& job, const RowEdges& rows) {
  visit_rule(job.rule, [&]<TapRule Rule>() { reduce_by<Rule>(job, rows); });
}

struct AddProducts {
  static constexpr bool kFitsEightVectors = false;

  template <class Tag, int Vectors, class Real>
  HWY_INLINE void operator()(const Columns<Tag, Vectors>& columns, const Row& row,
                             std::int64_t upcoming, const Real* feats, const Real* grad,
                             Real* sums) const {
    columns.fetch(grad, upcoming);
    hn::Vec<Tag> factors[Vectors];
    for (int v = 0; v < Vectors; ++v) factors[v] = columns.load(grad, row.out, v);
    for (const Edge* edge = row.first; edge != row.last; ++edge) {
      columns.fetch(feats, edge[kFetchAhead].in_row);
      const auto [in_row, tap] = *edge;
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; ++v) {
        hn::StoreU(
            hn::MulAdd(columns.load(feats, in_row, v), factors[v], columns.load(sums, tap, v)),
            Tag(), columns.at(sums, tap, v));
      }
    }
  }
};

template <class Real>
void add_products(const RowEdges& rows, const Real* feats, const Real* grad, std::int64_t channels,
                  Real* sums) {
  each_row<Real>(rows, channels, AddProducts(), feats, grad, sums);
}

}  // namespace

void list_tap_microkernels(TapMicrokernels<float>* single, TapMicrokernels<double>* twice) {
  *single = {reduce<float>, add_products<float>};
  *twice = {reduce<double>, add_products<double>};
}

}  // namespace voxlace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlace::cpu {

HWY_EXPORT(list_tap_microkernels);

template <class Real>
TapMicrokernels<Real> tap_microkernels() {
  std::tuple<TapMicrokernels<float>, TapMicrokernels<double>> all;
  HWY_DYNAMIC_DISPATCH(list_tap_microkernels)(&std::get<0>(all), &std::get<1>(all));
  return std::get<TapMicrokernels<Real>>(all);
}
template TapMicrokernels<float> tap_microkernels();
template TapMicrokernels<double> tap_microkernels();

}  // namespace voxlace::cpu
#endif
