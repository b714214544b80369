#pragma once

#include <cstdint>

#include "backends/portable/given_statistics.h"
#include "backends/portable/packs.h"
#include "core/arithmetic.h"

// The steps of an `Epilogue` that has a norm. Every back end takes them in this order and with
// these roundings, inside a convolution or not, so that fusing them changes no bits.

namespace voxlace::portable {

/// The three rows of what `norm_factors` gives, or null pointers.
template <class Real>
struct NormFactors {
  Real* means;
  Real* scales;
  Real* shifts;

  static NormFactors of(const Array& factors) {
    if (!factors.defined()) return {};
    Real* first = factors.data<Real>();
    return {first, first + factors.strides()[0], first + 2 * factors.strides()[0]};
  }

  /// What the norm gives for `value`, as a value of the features' type `T`.
  template <class T>
  [[nodiscard]] VOXLACE_HD Real normed(Real value, std::int64_t channel) const {
    return rounded<T>((value - means[channel]) * scales[channel] + shifts[channel]);
  }

  /// The same in place, for adjacent channels, whose factors come in whole loads.
  template <class T, int Count>
  VOXLACE_HD void normalize(Real (&values)[Count], std::int64_t channel) const {
    Pack<Real, Count> own[] = {load<Count>(means + channel), load<Count>(scales + channel),
                               load<Count>(shifts + channel)};
    for (int i = 0; i < Count; ++i)
      values[i] = NormFactors{own[0].at, own[1].at, own[2].at}.normed<T>(values[i], i);
  }
};

template <class T>
struct WriteFactors {
  GivenStatistics<T> statistics;
  std::int64_t channels;
  NormFactors<Accumulator<T>> out;

  VOXLACE_HD void operator()(std::int64_t col) const {
    const auto known = col < channels ? statistics.at(col) : Factors<Accumulator<T>>{};
    out.means[col] = known.mean;
    out.scales[col] = known.scale;
    out.shifts[col] = known.shift;
  }
};

template <class T>
struct ApplyEpilogue {
  const T* feats;
  NormFactors<Accumulator<T>> factors;
  const T* residual;
  bool relu;
  T* out;
  std::int64_t channels;

  static constexpr int kWidth = 16 / sizeof(T);

  [[nodiscard]] std::uintptr_t addresses() const {
    return address_bits(feats, factors.means, factors.scales, factors.shifts, residual, out);
  }

  template <int Width>
  VOXLACE_HD void pack(std::int64_t row, std::int64_t col) const {
    using Real = Accumulator<T>;
    const std::int64_t at = row * channels + col;
    Real values[Width] = {};
    with_values<Width>(feats, at, [&](int i, Real value) { values[i] = value; });
    factors.template normalize<T>(values, col);
    with_values<Width>(residual, at, [&](int i, Real value) { values[i] += value; });
    store_rounded<Width>(out + at, [&](int i) { return relu && values[i] < 0 ? 0 : values[i]; });
  }
};

}  // namespace voxlace::portable
