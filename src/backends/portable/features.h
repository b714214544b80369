#pragma once

#include <cmath>
#include <cstdint>

#include "backends/cell.h"
#include "backends/portable/packs.h"
#include "core/arithmetic.h"
#include "voxlace/features.h"

namespace voxlace::portable {

/// In place. A pack shares one choice of the kind, which costs a GPU more than most kinds do.
template <class Real, int Width>
VOXLACE_HD void activate(const Activation& activation, Real (&values)[Width]) {
  const auto map = [&](const auto& function) {
    VOXLACE_UNROLL
    for (int i = 0; i < Width; ++i) values[i] = function(values[i]);
  };
  switch (activation.kind) {
    case ActivationKind::none:
      return;
    case ActivationKind::relu:
      return map([](Real x) { return x < 0 ? 0 : x; });
    case ActivationKind::leaky_relu:
      return map([&](Real x) { return x < 0 ? x * static_cast<Real>(activation.slope) : x; });
    case ActivationKind::silu:
      return map([](Real x) { return x / (1 + std::exp(-x)); });
    case ActivationKind::gelu:
      return map([](Real x) {
        const Real scaled = x * static_cast<Real>(0.70710678118654752);
        // erfc keeps the digits of the far tail, at several times the cost.
        return x / 2 * (sizeof(Real) == 8 ? std::erfc(-scaled) : 1 + std::erf(scaled));
      });
    case ActivationKind::sigmoid:
      return map([](Real x) { return 1 / (1 + std::exp(-x)); });
    case ActivationKind::tanh:
      return map([](Real x) { return std::tanh(x); });
    case ActivationKind::gelu_tanh:
      return map([](Real x) {
        // (1 + tanh(u)) / 2 is sigmoid(2u), and this factor is 2 sqrt(2 / pi).
        const auto factor = static_cast<Real>(1.5957691216057308);
        return x / (1 + std::exp(-factor * (x + static_cast<Real>(0.044715) * x * x * x)));
      });
    case ActivationKind::gelu_fast:
      return map([](Real x) { return x / (1 + std::exp(static_cast<Real>(-1.702) * x)); });
    case ActivationKind::softplus: {
      const auto beta = static_cast<Real>(activation.beta);
      const auto threshold = static_cast<Real>(activation.threshold);
      return map([=, inverse = 1 / beta](Real x) {
        const Real scaled = beta * x;
        const Real rest = std::log1p(std::exp(-std::fabs(scaled))) * inverse;
        return scaled > threshold ? x : (scaled > 0 ? x : 0) + rest;
      });
    }
    case ActivationKind::exp:
      return map([](Real x) { return std::exp(x); });
    case ActivationKind::round:
      return map([](Real x) { return std::rint(x); });
  }
}

template <class T, class Sum>
struct ApplyElementwise {
  const T* feats;
  const Accumulator<T>* scale;
  const Accumulator<T>* shift;
  const T* residual;
  Activation activation;
  T* out;
  std::int64_t channels;

  static constexpr int kWidth = 16 / sizeof(T);

  [[nodiscard]] std::uintptr_t addresses() const {
    return address_bits(feats, scale, shift, residual, out);
  }

  template <int Width>
  VOXLACE_HD void pack(std::int64_t row, std::int64_t col) const {
    const std::int64_t at = row * channels + col;
    Sum values[Width] = {};
    with_values<Width>(feats, at, [&](int i, Sum value) { values[i] = value; });
    with_values<Width>(scale, col, [&](int i, Sum value) { values[i] *= value; });
    with_values<Width>(shift, col, [&](int i, Sum value) { values[i] += value; });
    with_values<Width>(residual, at, [&](int i, Sum value) { values[i] += value; });
    activate(activation, values);
    store_rounded<Width>(out + at, [&](int i) { return values[i]; });
  }
};

/// The gradient before a ReLU, from its result. Only bits are moved, so that this compiles to
/// vectors for any type.
template <class Bits>
struct PassWhereNonzero {
  const Bits* results;
  const Bits* grads;
  Bits* out;
  std::int64_t channels;

  static constexpr int kWidth = 16 / sizeof(Bits);

  [[nodiscard]] std::uintptr_t addresses() const { return address_bits(results, grads, out); }

  template <int Width>
  VOXLACE_HD void pack(std::int64_t row, std::int64_t col) const {
    const std::int64_t at = row * channels + col;
    const Pack<Bits, Width> gates = load<Width>(results + at);
    Pack<Bits, Width> passed = load<Width>(grads + at);
    for (int i = 0; i < Width; ++i)
      passed.at[i] = static_cast<Bits>(gates.at[i] << 1U) != 0 ? passed.at[i] : 0;
    store(out + at, passed);
  }
};

/// Whether `value` replaces `best` in a maximum that keeps the first of equals, and NaN.
template <class Real>
VOXLACE_HD bool beats(Real value, Real best) {
  return value > best || (std::isnan(value) && !std::isnan(best));
}

template <class T>
struct Argmax {
  const T* scores;
  std::int64_t score_rows;
  std::int64_t channels;
  const std::int32_t* rows;
  std::int32_t* labels;

  VOXLACE_HD void operator()(std::int64_t i) const {
    const std::int64_t row = rows != nullptr ? rows[i] : i;
    std::int32_t best = -1;
    if (row >= 0 && row < score_rows) {
      const T* values = scores + row * channels;
      for (std::int32_t col = 0; col < channels; ++col) {
        if (best < 0 || beats<Accumulator<T>>(values[col], values[best])) best = col;
      }
    }
    labels[i] = best;
  }
};

template <class T, class Sum>
struct Softmax {
  const T* scores;
  T* out;
  std::int64_t channels;

  template <class Team>
  VOXLACE_HD void operator()(std::int64_t row, const Team& team) const {
    const T* values = scores + row * channels;
    const auto greater = [](Sum a, Sum b) { return b > a ? b : a; };
    Sum greatest = -INFINITY;
    team.read(values, channels, [&](std::int64_t, Sum x) { greatest = greater(greatest, x); });
    greatest = team.gather(greatest, greater);
    Sum total = 0;
    team.read(values, channels, [&](std::int64_t, Sum x) { total += std::exp(x - greatest); });
    total = team.gather(total, [](Sum a, Sum b) { return a + b; });
    team.map(values, channels, out + row * channels,
             [&](std::int64_t, Sum x) { return std::exp(x - greatest) / total; });
  }
};

}  // namespace voxlace::portable
