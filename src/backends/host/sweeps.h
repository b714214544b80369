#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "backends/host/executor.h"
#include "backends/portable/norm_training.h"
#include "backends/portable/norms.h"

namespace voxlace::host {

/// See portable/norm_training.h.
template <bool IsReference>
struct Sweeps {
  template <class T>
  using Sum = typename Executor<IsReference>::template Sum<T>;

  template <class T, class Measure, class Apply>
  static void summarize_and_map(const Context& /*ctx*/, const portable::SweptRows<T>& rows,
                                const Measure& measure, const Apply& apply) {
    summarize(rows, measure);
    map(rows, apply);
  }

 private:
  template <class T, class Step>
  static void summarize(const portable::SweptRows<T>& rows, const Step& step) {
    using Summary = typename Step::Summary;
    const std::int64_t real = rows.active.count({});
    const auto known = known_of(step, rows.channels);
    std::vector<std::vector<Summary>> blocks(ceil_div(real, portable::kNormBlockRows));
    parallel_for(real, portable::kNormBlockRows, [&](std::int64_t begin, std::int64_t end) {
      std::vector<Summary> own(rows.channels);
      for (std::int64_t row = begin; row < end; ++row) {
        const Sum<T> share = 1 / static_cast<Sum<T>>(row - begin + 1);
        for_each_value<Step>(rows, row, [&, step](std::int64_t col, Sum<T> value, Sum<T> grad) {
          step.add(own[col], known[col], value, grad, share);
        });
      }
      blocks[begin / portable::kNormBlockRows] = std::move(own);
    });
    for (std::int64_t col = 0; col < rows.channels; ++col) {
      Summary total{};
      for (const std::vector<Summary>& block : blocks) total.merge(block[col]);
      step.conclude(col, total, static_cast<Sum<T>>(real));
    }
  }

  template <class T, class Step>
  static void map(const portable::SweptRows<T>& rows, const Step& step) {
    const std::int64_t real = rows.active.count({});
    const auto known = known_of(step, rows.channels);
    parallel_for(real, portable::kNormBlockRows, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t row = begin; row < end; ++row) {
        T* out = rows.out + row * rows.channels;
        for_each_value<Step>(rows, row, [&, step](std::int64_t col, Sum<T> value, Sum<T> grad) {
          out[col] = rounded<T>(step(known[col], value, grad));
        });
      }
    });
    std::fill(rows.out + real * rows.channels, rows.out + rows.active.rows * rows.channels,
              rounded<T>(0.0));
  }

  template <class Step>
  static auto known_of(const Step& step, std::int64_t channels) {
    std::vector<decltype(step.at(0))> known(channels);
    for (std::int64_t col = 0; col < channels; ++col) known[col] = step.at(col);
    return known;
  }

  template <class Step, class T, class Visitor>
  static void for_each_value(const portable::SweptRows<T>& rows, std::int64_t row,
                             const Visitor& visitor) {
    const std::int64_t first = row * rows.channels;
    for (std::int64_t col = 0; col < rows.channels; ++col) {
      Accumulator<T> grad = 0;
      if constexpr (Step::kReadsGrad) grad = rows.grad[first + col];
      visitor(col, static_cast<Accumulator<T>>(rows.feats[first + col]), grad);
    }
  }
};

}  // namespace voxlace::host
