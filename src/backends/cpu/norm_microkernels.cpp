#include "backends/cpu/norm_microkernels.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "backends/cpu/instruction_sets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/norm_microkernels.cpp"
#include <hwy/foreach_target.h>  // Includes this file again for each instruction set.
#include <hwy/highway.h>
// After Highway has chosen its instruction sets.
#include <hwy/contrib/math/math-inl.h>

#include "backends/cpu/lanes.h"

HWY_BEFORE_NAMESPACE();
namespace voxlace::cpu::HWY_NAMESPACE {
namespace {

/// Each step is taken for this many rows before the next, so that none waits for a row's sum.
constexpr std::int64_t kBlockRows = 8;

/// The sum over a row of `term(column)`, which is called as by `for_each_vector`.
template <class Tag, class Term>
HWY_INLINE float sum_across(Tag tag, std::int64_t channels, const Term& term) {
  const std::int64_t last = channels - kLanesOf<Tag>;
  auto sums = hn::Zero(tag);
  std::int64_t col = 0;
  for (; col < last; col += kLanesOf<Tag>) sums = hn::Add(sums, term(col));
  const auto repeated = hn::FirstN(tag, static_cast<std::size_t>(col - last));
  return hn::GetLane(hn::SumOfLanes(tag, hn::Add(sums, hn::IfThenZeroElse(repeated, term(last)))));
}

template <class Tag>
HWY_INLINE hn::Vec<Tag> affine(Tag tag, hn::Vec<Tag> value, const float* weight, const float* bias,
                               std::int64_t col) {
  if (weight != nullptr) value = hn::Mul(value, load(tag, weight + col));
  return bias != nullptr ? hn::Add(value, load(tag, bias + col)) : value;
}

/// The mean is a pivot and an offset, as in portable/norms.h.
template <class Tag, class T>
HWY_INLINE void normalize_block(Tag tag, const portable::NormalizeRow<T, float> k, std::int64_t top,
                                std::int64_t rows) {
  const T* feats = k.feats + top * k.channels;
  const auto count = static_cast<float>(k.channels);
  float pivots[kBlockRows] = {};
  float offsets[kBlockRows] = {};
  float scales[kBlockRows] = {};
  for (std::int64_t r = 0; k.centres && r < rows; ++r) {
    const T* values = feats + r * k.channels;
    const auto pivot = hn::Set(tag, pivots[r] = hn::GetLane(load(tag, values)));
    const auto term = [&](std::int64_t col)
                          HWY_ATTR { return hn::Sub(load(tag, values + col), pivot); };
    offsets[r] = sum_across(tag, k.channels, term) / count;
  }
  const auto centred = [&](std::int64_t r) HWY_ATTR {
    return [tag, values = feats + r * k.channels, pivot = hn::Set(tag, pivots[r]),
            offset = hn::Set(tag, offsets[r])](std::int64_t col)
               HWY_ATTR { return hn::Sub(hn::Sub(load(tag, values + col), pivot), offset); };
  };
  for (std::int64_t r = 0; r < rows; ++r) {
    scales[r] = sum_across(tag, k.channels, [at = centred(r)](std::int64_t col) HWY_ATTR {
      const auto value = at(col);
      return hn::Mul(value, value);
    });
  }
  const hn::CappedTag<float, kBlockRows> block;
  for (std::int64_t r = 0; r < kBlockRows; r += kLanesOf<decltype(block)>) {
    const auto variance = hn::Div(load(block, scales + r), hn::Set(block, count));
    const auto deviation = hn::Sqrt(hn::Add(variance, hn::Set(block, k.eps)));
    store(hn::Div(hn::Set(block, 1), deviation), block, scales + r);
  }
  for (std::int64_t r = 0; r < rows; ++r) {
    const auto at = centred(r);
    const auto scale = hn::Set(tag, scales[r]);
    T* out = k.out + (top + r) * k.channels;
    const T* upcoming = feats + (r + rows) * k.channels;
    for_each_vector(tag, k.channels, [&](std::int64_t col) HWY_ATTR {
      __builtin_prefetch(upcoming + col);
      store(affine(tag, hn::Mul(at(col), scale), k.weight, k.bias, col), tag, out + col);
    });
  }
}

template <class T>
void normalize_rows(const portable::NormalizeRow<T, float> k, std::int64_t first,
                    std::int64_t last) {
  with_widest_vector(k.channels, [&](auto tag) HWY_ATTR {
    for (std::int64_t top = first; top < last; top += kBlockRows)
      normalize_block(tag, k, top, std::min(kBlockRows, last - top));
  });
}

template <class T>
void normalize_channels(const portable::ApplyNorm<T, float> k, std::int64_t first,
                        std::int64_t last) {
  with_widest_vector(k.channels, [&](auto tag) HWY_ATTR {
    for (std::int64_t at = first * k.channels; at < last * k.channels; at += k.channels) {
      for_each_vector(tag, k.channels, [&](std::int64_t col) HWY_ATTR {
        const auto near = hn::Sub(load(tag, k.feats + at + col), load(tag, k.pivots + col));
        const auto scaled =
            hn::Mul(hn::Sub(near, load(tag, k.offsets + col)), load(tag, k.scales + col));
        store(affine(tag, scaled, k.weight, k.bias, col), tag, k.out + at + col);
      });
    }
  });
}

template <class T>
void apply_epilogue(const portable::ApplyEpilogue<T> k, std::int64_t first, std::int64_t last) {
  with_widest_vector(k.channels, [&](auto tag) HWY_ATTR {
    const auto floor = hn::Set(tag, k.relu ? 0 : -HUGE_VALF);
    for (std::int64_t at = first * k.channels; at < last * k.channels; at += k.channels) {
      for_each_vector(tag, k.channels, [&](std::int64_t col) HWY_ATTR {
        T* out = k.out + at + col;
        const auto near = hn::Sub(load(tag, k.feats + at + col), load(tag, k.factors.means + col));
        auto value = affine(tag, near, k.factors.scales, k.factors.shifts, col);
        if (k.residual != nullptr) {
          store(value, tag, out);  // This rounds it.
          value = hn::Add(load(tag, out), load(tag, k.residual + at + col));
        }
        store(hn::IfThenElse(hn::Lt(value, floor), floor, value), tag, out);
      });
    }
  });
}

/// `powers` has room for the block.
template <class Tag, class T>
HWY_INLINE void softmax_block(Tag tag, const portable::Softmax<T, float> k, std::int64_t top,
                              std::int64_t rows, float* powers) {
  const T* scores = k.scores + top * k.channels;
  float greatest[kBlockRows];
  float totals[kBlockRows];
  for (std::int64_t r = 0; r < rows; ++r) {
    auto maxima = hn::Set(tag, -HUGE_VALF);
    for_each_vector(tag, k.channels, [&](std::int64_t col) HWY_ATTR {
      maxima = hn::Max(maxima, load(tag, scores + r * k.channels + col));
    });
    greatest[r] = hn::GetLane(hn::MaxOfLanes(tag, maxima));
  }
  for (std::int64_t r = 0, at = 0; r < rows; ++r, at += k.channels) {
    totals[r] = sum_across(tag, k.channels, [&](std::int64_t col) HWY_ATTR {
      const auto x = hn::Sub(load(tag, scores + at + col), hn::Set(tag, greatest[r]));
      // Highway's exp turns NaN into 0. It is 0 from -104 down, where its steps could overflow.
      const auto power =
          hn::IfThenElse(hn::IsNaN(x), x, hn::Exp(tag, hn::Max(x, hn::Set(tag, -105))));
      store(power, tag, powers + at + col);
      return power;
    });
  }
  for (std::int64_t r = 0, at = 0; r < rows; ++r, at += k.channels) {
    const auto total = hn::Set(tag, totals[r]);
    for_each_vector(tag, k.channels, [&](std::int64_t col) HWY_ATTR {
      store(hn::Div(load(tag, powers + at + col), total), tag, k.out + top * k.channels + at + col);
    });
  }
}

template <class T>
void softmax(const portable::Softmax<T, float> k, std::int64_t first, std::int64_t last) {
  std::vector<float> powers(std::min(kBlockRows, last - first) * k.channels);
  with_widest_vector(k.channels, [&](auto tag) HWY_ATTR {
    for (std::int64_t top = first; top < last; top += kBlockRows)
      softmax_block(tag, k, top, std::min(kBlockRows, last - top), powers.data());
  });
}

/// Each channel is summed by itself, in the order of the rows.
template <class Tag, class T>
HWY_INLINE void sum_columns(Tag tag, const T* feats, std::int64_t channels, const RowBlock block) {
  constexpr int kVectors = 4;
  constexpr std::int64_t kStep = kLanesOf<Tag>;
  const auto widened = [&](const T* values) HWY_ATTR {
    if constexpr (std::is_same_v<T, double>) {
      return hn::LoadU(tag, values);
    } else {
      return hn::PromoteTo(tag, load(hn::Rebind<float, Tag>(), values));
    }
  };
  for (std::int64_t first = 0; first < channels; first += kVectors * kStep) {
    std::int64_t cols[kVectors];
    hn::Vec<Tag> pivots[kVectors], sums[kVectors], squares[kVectors];
    for (int v = 0; v < kVectors; ++v) {
      cols[v] = std::min(first + v * kStep, channels - kStep);
      pivots[v] = widened(feats + block.row(block.begin) * channels + cols[v]);
      sums[v] = squares[v] = hn::Zero(tag);
    }
    // Each sweep fetches its share of the rows that will probably come next.
    const T* upcoming = feats + (block.row(block.end - 1) + 1) * channels;
    upcoming += first * (block.end - block.begin);
    for (std::int64_t entry = block.begin; entry < block.end; ++entry) {
      __builtin_prefetch(upcoming + (entry - block.begin) * kVectors * kStep, 0, 2);
      const T* values = feats + block.row(entry) * channels;
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        const auto distance = hn::Sub(widened(values + cols[v]), pivots[v]);
        sums[v] = hn::Add(sums[v], distance);
        squares[v] = hn::MulAdd(distance, distance, squares[v]);
      }
    }
    for (int v = 0; v < kVectors; ++v) {
      hn::StoreU(sums[v], tag, block.sums + cols[v]);
      hn::StoreU(squares[v], tag, block.sums + channels + cols[v]);
    }
  }
}

void sum_block(const void* feats, DType dtype, std::int64_t channels, const RowBlock& block) {
  visit_float(dtype, [&]<class T>() HWY_ATTR {
    const auto* values = static_cast<const T*>(feats);
    const hn::CappedTag<double, kFewestChannels> wide;
    if (channels >= kFewestChannels) return sum_columns(wide, values, channels, block);
    sum_columns(hn::CappedTag<double, 1>(), values, channels, block);
  });
}

template <class T>
NormMicrokernels<T> table() {
  return {normalize_rows<T>, normalize_channels<T>, apply_epilogue<T>, softmax<T>};
}

}  // namespace

void list_norm_microkernels(NarrowFloatTables<NormMicrokernels>* all) {
  *all = {table<float>(), table<Float16>(), table<BFloat16>()};
}

}  // namespace voxlace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlace::cpu {

HWY_EXPORT(list_norm_microkernels);
HWY_EXPORT(sum_block);

void sum_distances(const Array& feats, const RowBlock& block) {
  HWY_DYNAMIC_DISPATCH(sum_block)(feats.address(), feats.dtype(), feats.cols(), block);
}

template <class T>
NormMicrokernels<T> norm_microkernels() {
  NarrowFloatTables<NormMicrokernels> all;
  HWY_DYNAMIC_DISPATCH(list_norm_microkernels)(&all);
  return std::get<NormMicrokernels<T>>(all);
}
template NormMicrokernels<float> norm_microkernels();
template NormMicrokernels<Float16> norm_microkernels();
template NormMicrokernels<BFloat16> norm_microkernels();

}  // namespace voxlace::cpu
#endif
