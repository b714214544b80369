#pragma once

#include <cmath>
#include <cstdint>

#include "backends/norm_training_kernels.h"
#include "backends/portable/lattice.h"
#include "backends/portable/per_channel.h"

// Each direction sweeps the rows twice: to summarise every channel, and to map every value.
// A back end's `Sweeps` has `Sum<T>`, `summarize_and_map`, which takes a step for each, and `map`.
//
// A step's `at(channel)` gives what it must know there. A mapping step then has `operator()` for
// each value. A summarising one has `add`, a `Summary` that can `merge`, and `conclude`.

namespace voxlace::portable {

/// Packed (N, C) arrays. Padding is neither summarised nor mapped, and gives zeros.
template <class T>
struct SweptRows {
  const T* feats;
  /// Only for a step that `kReadsGrad`.
  const T* grad;
  T* out;
  ActiveRows active;
  std::int64_t channels;
};

template <class Real>
struct Factors {
  Real mean;
  Real scale;
  Real shift;
  Real inverse_deviation;

  template <class Sum>
  [[nodiscard]] VOXLACE_HD Sum normed(Sum value) const {
    return (value - mean) * scale + shift;
  }

  /// The gradient from before the ReLU, whose sign is found again rather than read.
  template <class Sum>
  [[nodiscard]] VOXLACE_HD Sum passed(Sum value, Sum grad, bool relu) const {
    const Sum limit = relu ? 0 : Sum(NAN);  // Nothing is below NaN, so the loop has no branch.
    return normed(value) <= limit ? 0 : grad;
  }
};

template <class T, class Sum>
struct MeasureSpread {
  using Wide = Accumulator<T>;
  static constexpr bool kReadsGrad = false;

  /// Welford's running form, of each value's distance from its channel's pivot. A running mean of
  /// the values themselves would stall once its steps fell below their last bit.
  struct Summary {
    Sum count;
    Sum mean;
    Sum squares;

    VOXLACE_HD void merge(const Summary& other) {
      if (other.count == 0) return;
      const Sum distance = other.mean - mean;
      const Sum share = other.count / (count + other.count);
      mean += distance * share;
      squares += other.squares + count * share * distance * distance;
      count += other.count;
    }
  };

  /// Null if there are fewer than three.
  const T* first_rows;
  std::int64_t channels;
  PerChannel<T> weight;
  PerChannel<T> bias;
  PerChannel<T> running_mean;
  PerChannel<T> running_var;
  std::int64_t* batches;
  Sum momentum;
  Sum eps;
  Factors<Wide>* factors;

  /// The pivot: the first value, if the next two lie close to it. Values around zero are summed
  /// more exactly without one, and the sums of half types have bits to spare.
  [[nodiscard]] VOXLACE_HD Sum at(std::int64_t channel) const {
    if (sizeof(T) == 2 || first_rows == nullptr) return 0;
    const Wide first = first_rows[channel];
    const Wide second = first_rows[channels + channel];
    const Wide third = first_rows[2 * channels + channel];
    const Wide near = std::abs(first) / 16;
    return std::abs(second - first) < near && std::abs(third - first) < near ? first : 0;
  }

  /// `share` is one over the count with this value, and so is the same across a row.
  VOXLACE_HD void add(Summary& spread, Sum pivot, Sum value, Sum /*grad*/, Sum share) const {
    value -= pivot;
    const Sum distance = value - spread.mean;
    spread.count += 1;
    spread.mean += distance * share;
    spread.squares += distance * (value - spread.mean);
  }

  VOXLACE_HD void conclude(std::int64_t channel, const Summary& spread, Sum count) const {
    const Sum inverse = 1 / std::sqrt((count > 0 ? spread.squares / count : 0) + eps);
    const Sum scale = inverse * weight.get(channel, 1);
    const Sum pivot = count > 0 ? at(channel) : 0;
    const auto mean = static_cast<Wide>(pivot + spread.mean);
    const Sum rounding = (mean - pivot) - spread.mean;
    factors[channel] = {mean, static_cast<Wide>(scale),
                        static_cast<Wide>(bias.get(channel) + rounding * scale),
                        static_cast<Wide>(inverse)};
    if (channel == 0 && batches != nullptr) ++*batches;
    if (count < 2) return;
    running_mean.set(channel, (1 - momentum) * running_mean.get(channel) + momentum * mean);
    running_var.set(channel, (1 - momentum) * running_var.get(channel) +
                                 momentum * (spread.squares / (count - 1)));
  }
};

template <class T, class Sum>
struct ApplyFactors {
  using Known = Factors<Accumulator<T>>;
  static constexpr bool kReadsGrad = false;

  const Known* factors;
  bool relu;

  [[nodiscard]] VOXLACE_HD Known at(std::int64_t channel) const { return factors[channel]; }

  VOXLACE_HD Sum operator()(const Known& known, Sum value, Sum /*grad*/) const {
    const Sum normed = known.normed(value);
    return relu && normed < 0 ? 0 : normed;
  }
};

/// The least-squares line of a channel's gradient over its centred values. The norm hides both a
/// shift and a stretch of its input, so only the distance from this line passes through it.
template <class Sum>
struct Trend {
  Sum level;
  Sum slope;
};

template <class T, class Sum>
struct MeasureTrend {
  using Known = Factors<Accumulator<T>>;
  static constexpr bool kReadsGrad = true;

  struct Summary {
    Sum grads;
    Sum products;

    VOXLACE_HD void merge(const Summary& other) {
      grads += other.grads;
      products += other.products;
    }
  };

  const Known* factors;
  bool relu;
  PerChannel<T> weight_grad;
  PerChannel<T> bias_grad;
  Trend<Sum>* trends;

  [[nodiscard]] VOXLACE_HD Known at(std::int64_t channel) const { return factors[channel]; }

  VOXLACE_HD void add(Summary& sums, const Known& known, Sum value, Sum grad, Sum /*share*/) const {
    const Sum passed = known.passed(value, grad, relu);
    sums.merge({passed, passed * (value - known.mean)});
  }

  VOXLACE_HD void conclude(std::int64_t channel, const Summary& sums, Sum count) const {
    const Sum inverse = factors[channel].inverse_deviation;
    weight_grad.set(channel, sums.products * inverse);
    bias_grad.set(channel, sums.grads);
    const Sum share = count > 0 ? 1 / count : 0;
    trends[channel] = {sums.grads * share, sums.products * share * inverse * inverse};
  }
};

template <class T, class Sum>
struct RemoveTrend {
  static constexpr bool kReadsGrad = true;

  struct Known {
    Factors<Accumulator<T>> factors;
    Trend<Sum> trend;
  };

  const Factors<Accumulator<T>>* factors;
  const Trend<Sum>* trends;
  bool relu;

  [[nodiscard]] VOXLACE_HD Known at(std::int64_t channel) const {
    return {factors[channel], trends[channel]};
  }

  VOXLACE_HD Sum operator()(const Known& known, Sum value, Sum grad) const {
    const Sum line = known.trend.level + known.trend.slope * (value - known.factors.mean);
    return (known.factors.passed(value, grad, relu) - line) * known.factors.scale;
  }
};

/// Room for a value of a plain struct in each of `count` places.
template <class Item>
class Scratch {
 public:
  Scratch(const Context& ctx, std::int64_t count)
      : memory_(ctx.empty({count, std::int64_t{sizeof(Item)}}, DType::uint8)) {}

  [[nodiscard]] Item* get() const { return static_cast<Item*>(memory_.address()); }

 private:
  Array memory_;
};

template <class Sweeps>
struct NormTrainer final : NormTrainingKernels {
  void forward(const Context& ctx, const Array& feats, const NormTraining& norm,
               const RunningStatistics& running, const TrainedNorm& result) const override {
    visit_float(feats.dtype(), [&]<class T>() {
      using Sum = typename Sweeps::template Sum<T>;
      auto* factors = static_cast<Factors<Accumulator<T>>*>(result.factors.address());
      const SweptRows<T> rows = rows_of<T>(feats, {}, result.out, norm);
      Sweeps::summarize_and_map(
          ctx, rows,
          MeasureSpread<T, Sum>{
              feats.rows() > 2 ? rows.feats : nullptr, rows.channels, PerChannel<T>(norm.weight),
              PerChannel<T>(norm.bias), PerChannel<T>(running.mean), PerChannel<T>(running.var),
              running.batches.data<std::int64_t>(), static_cast<Sum>(running.momentum),
              static_cast<Sum>(norm.eps), factors},
          ApplyFactors<T, Sum>{factors, norm.relu});
    });
  }

  void repeat(const Context& ctx, const Array& feats, const NormTraining& norm,
              const Array& factors, const Array& out) const override {
    visit_float(feats.dtype(), [&]<class T>() {
      using Apply = ApplyFactors<T, typename Sweeps::template Sum<T>>;
      Sweeps::map(ctx, rows_of<T>(feats, {}, out, norm),
                  Apply{static_cast<const typename Apply::Known*>(factors.address()), norm.relu});
    });
  }

  void backward(const Context& ctx, const Array& feats, const NormTraining& norm,
                const Array& factors, const Array& grad, const NormGrads& result) const override {
    visit_float(feats.dtype(), [&]<class T>() {
      using Sum = typename Sweeps::template Sum<T>;
      const auto* known = static_cast<const Factors<Accumulator<T>>*>(factors.address());
      const SweptRows<T> rows = rows_of<T>(feats, grad, result.feats, norm);
      const Scratch<Trend<Sum>> trends(ctx, feats.cols());
      Sweeps::summarize_and_map(ctx, rows,
                                MeasureTrend<T, Sum>{known, norm.relu, PerChannel<T>(result.weight),
                                                     PerChannel<T>(result.bias), trends.get()},
                                RemoveTrend<T, Sum>{known, trends.get(), norm.relu});
    });
  }

 private:
  template <class T>
  static SweptRows<T> rows_of(const Array& feats, const Array& grad, const Array& out,
                              const NormTraining& norm) {
    return {feats.data<T>(),
            grad.data<T>(),
            out.data<T>(),
            {norm.active_rows.data<std::int32_t>(), feats.rows()},
            feats.cols()};
  }
};

}  // namespace voxlace::portable
