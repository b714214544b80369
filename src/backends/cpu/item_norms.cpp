#include "backends/cpu/item_norms.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "backends/cpu/item_rows.h"
#include "backends/cpu/norm_microkernels.h"

namespace voxlace::cpu {
namespace {

using portable::kNormBlockRows;

/// The entries of each batch item begin at its start. Without `rows`, an entry is its own row.
struct Items {
  std::span<const std::int32_t> starts;
  const std::int32_t* rows;

  [[nodiscard]] std::int64_t count() const { return std::ssize(starts) - 1; }
};

/// The moments of every channel of every item, in the form that portable/norms.h describes.
template <class T>
class Moments {
 public:
  using Real = Accumulator<T>;

  /// Runs of `width` channels are measured together.
  Moments(const Context& ctx, const Array& feats, const Items& items, std::int64_t width,
          const Norm& norm)
      : feats_(feats.data<T>()),
        channels_(feats.cols()),
        weight_(packed(ctx, norm.weight, dtype_of<Real>())),
        bias_(packed(ctx, norm.bias, dtype_of<Real>())),
        moments_(ctx.empty({items.count(), 3, channels_}, dtype_of<Real>())) {
    std::vector<RowBlock> blocks;
    std::vector<std::size_t> firsts{0};
    for (std::int64_t item = 0; item < items.count(); ++item) {
      const std::int64_t end = items.starts[item + 1];
      for (std::int64_t begin = items.starts[item]; begin < end; begin += kNormBlockRows)
        blocks.push_back({items.rows, begin, std::min(end, begin + kNormBlockRows)});
      firsts.push_back(blocks.size());
    }
    const Array sums = ctx.empty({std::ssize(blocks), 2, channels_}, DType::float64);
    for (std::int64_t i = 0; i < std::ssize(blocks); ++i)
      blocks[i].sums = sums.data<double>() + 2 * i * channels_;
    parallel_for(std::ssize(blocks), ceil_div(kTaskValues, kNormBlockRows * channels_),
                 [&](std::int64_t first, std::int64_t last) {
                   for (std::int64_t i = first; i < last; ++i) sum_distances(feats, blocks[i]);
                 });
    parallel_for(items.count(), ceil_div(kTaskValues / 32, channels_),
                 [&](std::int64_t first, std::int64_t last) {
                   for (std::int64_t item = first; item < last; ++item) {
                     const std::span own(blocks.data() + firsts[item],
                                         blocks.data() + firsts[item + 1]);
                     for (std::int64_t col = 0; col < channels_; col += width)
                       conclude(own, col, width, norm.eps, of(item));
                   }
                 });
  }

  /// Normalises the rows from `first` to before `last` as rows of `item`.
  void apply(std::int64_t item, std::int64_t first, std::int64_t last, T* out) const {
    const Real* pivots = of(item);
    const portable::ApplyNorm<T, Real> kernel{feats_,
                                              channels_,
                                              pivots,
                                              pivots + channels_,
                                              pivots + 2 * channels_,
                                              weight_.data<Real>(),
                                              bias_.data<Real>(),
                                              out};
    if constexpr (NarrowFloat<T>) {
      if (channels_ >= kFewestChannels)
        return norm_microkernels<T>().normalize_channels(kernel, first, last);
    }
    for (std::int64_t row = first; row < last; ++row) portable::run_span(kernel, row, 0, channels_);
  }

 private:
  [[nodiscard]] Real* of(std::int64_t item) const {
    return moments_.data<Real>() + 3 * item * channels_;
  }

  [[nodiscard]] double pivot_of(const RowBlock& block, std::int64_t col) const {
    return static_cast<Real>(feats_[block.row(block.begin) * channels_ + col]);
  }

  /// Joins the blocks' sums for the channels from `first` on, around the first of their pivots.
  void conclude(std::span<const RowBlock> blocks, std::int64_t first, std::int64_t width,
                double eps, Real* moments) const {
    const double pivot = blocks.empty() ? 0 : pivot_of(blocks.front(), first);
    double count = 0;
    double mean = 0;
    double squares = 0;
    for (const RowBlock& block : blocks) {
      const auto rows = static_cast<double>(block.end - block.begin);
      for (std::int64_t col = first; col < first + width; ++col) {
        const double own_mean = block.sums[col] / rows;
        const double distance = (pivot_of(block, col) - pivot) + own_mean - mean;
        const double share = rows / (count + rows);
        mean += distance * share;
        squares += (block.sums[channels_ + col] - block.sums[col] * own_mean) +
                   count * share * distance * distance;
        count += rows;
      }
    }
    const auto nearest = static_cast<Real>(pivot + mean);
    const double variance = squares / std::max(count, 1.0);
    std::fill_n(moments + first, width, nearest);
    std::fill_n(moments + channels_ + first, width, static_cast<Real>((pivot - nearest) + mean));
    std::fill_n(moments + 2 * channels_ + first, width,
                static_cast<Real>(1 / std::sqrt(variance + eps)));
  }

  const T* feats_;
  std::int64_t channels_;
  Array weight_;
  Array bias_;
  Array moments_;
};

}  // namespace

void batch_norm(const Context& ctx, const Array& feats, std::int64_t real_rows, const Norm& norm,
                const Array& out) {
  const std::int32_t starts[] = {0, static_cast<std::int32_t>(real_rows)};
  visit_float(feats.dtype(), [&]<class T>() {
    const Moments<T> moments(ctx, feats, {starts, nullptr}, 1, norm);
    parallel_for(out.rows(), ceil_div(kTaskValues, out.cols()),
                 [&](std::int64_t first, std::int64_t last) {
                   moments.apply(0, first, last, out.data<T>());
                 });
  });
}

void group_norm(const Context& ctx, const Array& coords, const Array& feats, std::int64_t items,
                std::int64_t groups, const Norm& norm, const Array& out) {
  const std::int64_t channels = out.cols();
  const Array batches = packed(ctx, coords.slice(1, 0, 1));
  const auto* item_of = batches.data<std::int32_t>();
  const portable::Groups rows = rows_by_item(ctx, batches, items);
  const Items all{rows.starts.span<std::int32_t>().first(items + 1),
                  rows.entries.data<std::int32_t>()};
  visit_float(feats.dtype(), [&]<class T>() {
    const Moments<T> moments(ctx, feats, all, channels / groups, norm);
    parallel_for(out.rows(), ceil_div(kTaskValues, channels),
                 [&](std::int64_t first, std::int64_t last) {
                   for (std::int64_t end = first; first < last; first = end) {
                     const std::int32_t item = item_of[first];
                     while (end < last && item_of[end] == item) ++end;
                     if (item >= 0 && item < items) {
                       moments.apply(item, first, end, out.data<T>());
                     } else {
                       std::fill_n(out.data<T>() + first * channels, (end - first) * channels, T{});
                     }
                   }
                 });
  });
}

}  // namespace voxlace::cpu
