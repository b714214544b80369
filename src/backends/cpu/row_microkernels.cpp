#include "backends/cpu/row_microkernels.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "backends/cpu/instruction_sets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/row_microkernels.cpp"
#include <hwy/foreach_target.h>  // Includes this file again for each instruction set.
#include <hwy/highway.h>
// After Highway has chosen its instruction sets.
#include <hwy/cache_control.h>

#include "backends/cpu/lanes.h"
#include "backends/cpu/vector_sizes.h"

HWY_BEFORE_NAMESPACE();
namespace voxlace::cpu::HWY_NAMESPACE {
namespace {

/// How many entries ahead rows are fetched.
constexpr std::int64_t kFetchAhead = 32;

/// The rows that make one output row: those of the entries from `begin` to before `end`.
template <class T>
struct Inputs {
  const T* values;
  std::int64_t channels;
  /// The row of each entry, if it is not the entry's own number. One outside `values` is skipped.
  const std::int32_t* rows;
  std::int64_t entries;
  std::int64_t value_rows;
  std::int64_t begin = 0;
  std::int64_t end = 0;

  [[nodiscard]] HWY_INLINE std::int64_t row(std::int64_t entry) const {
    return rows != nullptr ? rows[entry] : entry;
  }

  /// What to fetch while `entry` is read.
  [[nodiscard]] HWY_INLINE const T* upcoming(std::int64_t entry) const {
    const std::int64_t later = row(std::min(entry + kFetchAhead, entries - 1));
    return values + std::clamp<std::int64_t>(later, 0, value_rows) * channels;
  }
};

/// The processor fetches the rest of a longer row by itself.
template <class T>
HWY_INLINE void fetch_row(const T* row, std::int64_t channels) {
  for (std::int64_t c = 0; c < std::min(channels, 4 * kLine<T>); c += kLine<T>)
    __builtin_prefetch(row + c);
}

/// `Vectors` vectors of `Tag` from a row's column `col` on.
template <class Tag, int Vectors>
struct Columns {
  static constexpr std::int64_t kStep = kLanesOf<Tag>;
  std::int64_t col;

  /// Calls `take(entry, row, values)`.
  template <class T, class Take>
  HWY_INLINE void for_each_input(const Inputs<T>& in, const Take& take) const {
    for (std::int64_t entry = in.begin; entry < in.end; ++entry) {
      const T* line = in.upcoming(entry);
      for (std::int64_t c = 0; c < Vectors * kStep; c += kLine<T>)
        __builtin_prefetch(line + col + c);
      const std::int64_t row = in.row(entry);
      if (row >= 0 && row < in.value_rows) take(entry, row, in.values + row * in.channels + col);
    }
  }

  /// `weights` has one for each entry, or is null.
  template <class T, class Out>
  HWY_INLINE void sum(const Inputs<T>& in, const float* weights, float divisor, Out* out) const {
    const Tag tag;
    hn::Vec<Tag> sums[Vectors];
    for (auto& lanes : sums) lanes = hn::Zero(tag);
    for_each_input(in, [&](std::int64_t entry, std::int64_t, const T* values) HWY_ATTR {
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) {
        const auto value = load(tag, values + v * kStep);
        sums[v] = hn::Add(
            sums[v], weights != nullptr ? hn::Mul(hn::Set(tag, weights[entry]), value) : value);
      }
    });
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      store(divisor > 1 ? hn::Div(sums[v], hn::Set(tag, divisor)) : sums[v], tag,
            out + col + v * kStep);
    }
  }

  /// As `portable::beats` decides. No input is skipped, and there is one.
  template <class T, class Out>
  HWY_INLINE void max(const Inputs<T>& in, Out* out, std::int32_t* winners) const {
    const Tag tag;
    const hn::RebindToSigned<Tag> row_tag;
    hn::Vec<Tag> maxima[Vectors];
    hn::Vec<Tag> rows[Vectors];  // Integers, held so that a mask of floats selects them.
    for (int v = 0; v < Vectors; ++v) {
      maxima[v] = hn::Set(tag, -HUGE_VALF);
      rows[v] = hn::BitCast(tag, hn::Set(row_tag, static_cast<std::int32_t>(in.row(in.begin))));
    }
    for_each_input(in, [&](std::int64_t, std::int64_t row, const T* values) HWY_ATTR {
      const auto own = hn::BitCast(tag, hn::Set(row_tag, static_cast<std::int32_t>(row)));
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) {
        const auto value = load(tag, values + v * kStep);
        const auto stays = hn::Or(hn::Le(value, maxima[v]), hn::IsNaN(maxima[v]));
        maxima[v] = hn::IfThenElse(stays, maxima[v], value);
        rows[v] = hn::IfThenElse(stays, rows[v], own);
      }
    });
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      store(maxima[v], tag, out + col + v * kStep);
      hn::StoreU(hn::BitCast(row_tag, rows[v]), row_tag, winners + col + v * kStep);
    }
  }
};

/// Covers a row with calls of `step(columns)`, which may overlap.
template <class Step>
HWY_INLINE void across(std::int64_t channels, const Step& step) {
  with_widest_vector(channels, [&]<class Tag>(Tag) HWY_ATTR {
    constexpr std::int64_t kStep = kLanesOf<Tag>;
    std::int64_t col = 0;
    if constexpr (kStep == kLanes<float>) {
      for (; col + 4 * kStep <= channels; col += 4 * kStep) step(Columns<Tag, 4>{col});
    }
    for (; col < channels; col += kStep) step(Columns<Tag, 1>{std::min(col, channels - kStep)});
  });
}

template <class T, class Out>
HWY_NOINLINE void sum_rows(const Inputs<T>& inputs, const float* weights, std::int64_t divisor,
                           Out* out) {
  const Inputs<T> in = inputs;
  across(in.channels, [&](auto columns)
                          HWY_ATTR { columns.sum(in, weights, static_cast<float>(divisor), out); });
}

template <class T, class Out>
HWY_NOINLINE void max_rows(const Inputs<T>& inputs, Out* out, std::int32_t* winners) {
  const Inputs<T> in = inputs;
  if (in.begin == in.end) {
    std::fill_n(out, in.channels, Out{});
    std::fill_n(winners, in.channels, -1);
    return;
  }
  across(in.channels, [&](auto columns) HWY_ATTR { columns.max(in, out, winners); });
}

/// The sum of one row, or of none if it is null. Like any sum from zero, it turns -0 into 0.
template <bool Streams = false, class Tag, class T>
HWY_INLINE void sum_single_row(Tag tag, const T* row, std::int64_t channels, T* out) {
  for_each_vector(tag, channels, [&](std::int64_t col) HWY_ATTR {
    const auto zero = hn::Zero(tag);
    const auto sum = row != nullptr ? hn::Add(zero, load(tag, row + col)) : zero;
    if constexpr (Streams) {
      hn::Stream(sum, tag, out + col);
    } else {
      store(sum, tag, out + col);
    }
  });
}

template <class T, bool Streams = false>
void gather_single_rows(const portable::GatherRows<T, float> k, std::int64_t first,
                        std::int64_t last) {
  const auto source_of = [&](std::int64_t row) {
    const std::int64_t source = k.index[row];
    return source >= 0 && source < k.source_rows ? k.values + source * k.channels : nullptr;
  };
  with_widest_vector(k.channels, [&](auto tag) HWY_ATTR {
    for (std::int64_t row = first; row < last; ++row) {
      if (const T* upcoming = source_of(std::min(row + kFetchAhead / 4, last - 1)))
        fetch_row(upcoming, k.channels);
      sum_single_row<Streams>(tag, source_of(row), k.channels, k.out + row * k.channels);
    }
  });
  if (Streams) hwy::FlushStream();
}

template <class T>
void gather(const portable::GatherRows<T, float> k, std::int64_t first, std::int64_t last) {
  if (k.reads == 1 && k.weights == nullptr) return gather_single_rows(k, first, last);
  Inputs<T> in{k.values, k.channels, k.index, last * k.reads, k.source_rows};
  for (std::int64_t row = first; row < last; ++row) {
    in.begin = row * k.reads;
    in.end = in.begin + k.reads;
    sum_rows(in, k.weights, 1, k.out + row * k.channels);
  }
}

template <class T>
void reduce(const portable::ReduceRows<T, float> k, std::int64_t first, std::int64_t last) {
  const std::span entries(k.entries + k.starts[first], k.entries + k.starts[last]);
  std::vector<std::int32_t> rows;
  std::vector<float> weights;
  if (k.reads > 1) {
    for (const std::int32_t entry : entries) rows.push_back(entry / k.reads);
  }
  if (k.weights != nullptr) {
    for (const std::int32_t entry : entries) weights.push_back(k.weights[entry]);
  }
  Inputs<T> in{k.values, k.channels, k.reads > 1 ? rows.data() : entries.data(),
               std::ssize(entries), INT32_MAX};
  for (std::int64_t group = first; group < last; ++group) {
    in.begin = k.starts[group] - k.starts[first];
    in.end = k.starts[group + 1] - k.starts[first];
    if (k.reduction == Reduction::first) in.end = std::min(in.end, in.begin + 1);
    T* out = k.out + group * k.channels;
    if (k.winners != nullptr) {
      max_rows(in, out, k.winners + group * k.channels);
    } else if (in.end - in.begin <= 1 && k.weights == nullptr) {
      const T* row = in.begin < in.end ? k.values + in.row(in.begin) * k.channels : nullptr;
      if (row != nullptr) fetch_row(in.upcoming(in.begin), k.channels);
      with_widest_vector(k.channels,
                         [&](auto tag) HWY_ATTR { sum_single_row(tag, row, k.channels, out); });
    } else {
      sum_rows(in, weights.empty() ? nullptr : weights.data(),
               k.reduction == Reduction::mean ? in.end - in.begin : 1, out);
    }
  }
}

template <class In, class Out>
void reduce_runs(const portable::ReduceRuns<In, Out, float> k, std::int64_t first,
                 std::int64_t last) {
  Inputs<In> in{k.values, k.channels, k.level == 0 ? k.rows : nullptr, 0, INT32_MAX};
  const auto last_item = k.trees.span(k.trees.items - 1, k.level);
  in.entries = last_item.begin + last_item.count;
  for (std::int64_t slot = first; slot < last; ++slot) {
    const auto run = k.is_last ? k.trees.span(slot, k.level) : k.trees.run_below(slot, k.level);
    if (run.count <= 0 && !k.is_last) continue;
    in.begin = run.begin;
    in.end = run.begin + run.count;
    Out* out = k.out + slot * k.channels;
    if (k.mode != PoolMode::max) {
      const bool divides = k.mode == PoolMode::avg && k.is_last;
      sum_rows(in, nullptr, divides ? k.trees.span(slot, 0).count : 1, out);
      continue;
    }
    std::int32_t* winners = k.out_winners + slot * k.channels;
    max_rows(in, out, winners);
    if (k.level == 0 || run.count == 0) continue;
    for (std::int64_t col = 0; col < k.channels; ++col)
      winners[col] = k.winners[winners[col] * k.channels + col];
  }
}

template <class T>
void broadcast(const portable::Broadcast<T> k, std::int64_t first, std::int64_t last) {
  with_widest_vector(k.channels, [&](auto tag) HWY_ATTR {
    for (std::int64_t row = first; row < last; ++row) {
      const std::int64_t item = k.coords[row * k.width];
      const T* values = item >= 0 && item < k.items ? k.values + item * k.channels : nullptr;
      const BroadcastMode how = item >= 0 ? k.mode : BroadcastMode::copy;
      const std::int64_t start = row * k.channels;
      for_each_vector(tag, k.channels, [&](std::int64_t col) HWY_ATTR {
        auto value = values != nullptr ? load(tag, values + col) : hn::Zero(tag);
        if (how == BroadcastMode::add) value = hn::Add(value, load(tag, k.feats + start + col));
        if (how == BroadcastMode::mul) value = hn::Mul(value, load(tag, k.feats + start + col));
        store(value, tag, k.out + start + col);
      });
    }
  });
}

template <class T>
RowMicrokernels<T> table() {
  return {gather<T>,
          gather_single_rows<T, std::is_same_v<T, float>>,
          reduce<T>,
          reduce_runs<T, float>,
          reduce_runs<float, T>,
          broadcast<T>};
}

}  // namespace

void list_row_microkernels(NarrowFloatTables<RowMicrokernels>* all) {
  *all = {table<float>(), table<Float16>(), table<BFloat16>()};
}

}  // namespace voxlace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlace::cpu {

HWY_EXPORT(list_row_microkernels);

template <class T>
RowMicrokernels<T> row_microkernels() {
  NarrowFloatTables<RowMicrokernels> all;
  HWY_DYNAMIC_DISPATCH(list_row_microkernels)(&all);
  return std::get<RowMicrokernels<T>>(all);
}
template RowMicrokernels<float> row_microkernels();
template RowMicrokernels<Float16> row_microkernels();
template RowMicrokernels<BFloat16> row_microkernels();

}  // namespace voxlace::cpu
#endif
