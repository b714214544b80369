#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <type_traits>
#include <utility>
#include <vector>

#include "backends/host/executor.h"
#include "backends/portable/norm_training.h"
#include "backends/portable/norms.h"

namespace voxlace::host {

/// A struct of floats for each channel, kept field by field so that a loop over the channels
/// compiles to vectors.
template <class Item>
class FieldByField {
 public:
  explicit FieldByField(std::int64_t channels) : channels_(channels), words_(kWords * channels) {}

  [[nodiscard]] Item get(std::int64_t channel) const {
    if constexpr (kWords == 0) {
      return {};
    } else {
      std::array<Word, kWords> fields;
      for (int i = 0; i < kWords; ++i) fields[i] = words_[i * channels_ + channel];
      return std::bit_cast<Item>(fields);
    }
  }

  void set(std::int64_t channel, const Item& item) {
    if constexpr (kWords > 0) {
      const auto fields = std::bit_cast<std::array<Word, kWords>>(item);
      for (int i = 0; i < kWords; ++i) words_[i * channels_ + channel] = fields[i];
    }
  }

 private:
  using Word = std::conditional_t<alignof(Item) == sizeof(double), double, float>;
  static constexpr int kWords = std::is_empty_v<Item> ? 0 : sizeof(Item) / alignof(Item);

  std::int64_t channels_;
  std::vector<Word> words_;
};

/// See portable/norm_training.h.
template <bool IsReference>
struct Sweeps {
  template <class T>
  using Sum = typename Executor<IsReference>::template Sum<T>;

  template <class T, class Measure, class Apply>
  static void summarize_and_map(const Context& ctx, const portable::SweptRows<T>& rows,
                                const Measure& measure, const Apply& apply) {
    summarize(rows, measure);
    map(ctx, rows, apply);
  }

  template <class T, class Step>
  static void map(const Context& /*ctx*/, const portable::SweptRows<T>& rows, const Step& step) {
    const std::int64_t real = rows.active.count({});
    const auto known = known_of(step, rows.channels);
    parallel_for(real, portable::kNormBlockRows, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t row = begin; row < end; ++row) {
        T* out = rows.out + row * rows.channels;
        for_each_value<Step>(rows, row, [&, step](std::int64_t col, Sum<T> value, Sum<T> grad) {
          out[col] = rounded<T>(step(known.get(col), value, grad));
        });
      }
    });
    std::fill(rows.out + real * rows.channels, rows.out + rows.active.rows * rows.channels,
              rounded<T>(0.0));
  }

 private:
  template <class T, class Step>
  static void summarize(const portable::SweptRows<T>& rows, const Step& step) {
    using Summary = typename Step::Summary;
    const std::int64_t real = rows.active.count({});
    const auto known = known_of(step, rows.channels);
    std::vector blocks(ceil_div(real, portable::kNormBlockRows),
                       FieldByField<Summary>(rows.channels));
    parallel_for(real, portable::kNormBlockRows, [&](std::int64_t begin, std::int64_t end) {
      FieldByField<Summary>& own = blocks[begin / portable::kNormBlockRows];
      for (std::int64_t row = begin; row < end; ++row) {
        const Sum<T> share = 1 / static_cast<Sum<T>>(row - begin + 1);
        for_each_value<Step>(rows, row, [&, step](std::int64_t col, Sum<T> value, Sum<T> grad) {
          Summary summary = own.get(col);
          step.add(summary, known.get(col), value, grad, share);
          own.set(col, summary);
        });
      }
    });
    for (std::int64_t col = 0; col < rows.channels; ++col) {
      Summary total{};
      for (const FieldByField<Summary>& block : blocks) total.merge(block.get(col));
      step.conclude(col, total, static_cast<Sum<T>>(real));
    }
  }

  template <class Step>
  static auto known_of(const Step& step, std::int64_t channels) {
    FieldByField<decltype(step.at(0))> known(channels);
    for (std::int64_t col = 0; col < channels; ++col) known.set(col, step.at(col));
    return known;
  }

  template <class Step, class T, class Visitor>
  static void for_each_value(const portable::SweptRows<T>& rows, std::int64_t row,
                             const Visitor& visitor) {
    const std::int64_t channels = rows.channels;
#pragma GCC ivdep
    for (std::int64_t col = 0; col < channels; ++col) {
      Accumulator<T> grad = 0;
      if constexpr (Step::kReadsGrad) grad = rows.grad[row * channels + col];
      visitor(col, static_cast<Accumulator<T>>(rows.feats[row * channels + col]), grad);
    }
  }
};

}  // namespace voxlace::host
