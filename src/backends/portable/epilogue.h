#pragma once

#include <cstdint>

#include "backends/portable/given_statistics.h"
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

  VOXLACE_HD void operator()(std::int64_t row, std::int64_t first, std::int64_t last) const {
    for (std::int64_t col = first; col < last; ++col) {
      const std::int64_t at = row * channels + col;
      Accumulator<T> value = factors.template normed<T>(feats[at], col);
      if (residual != nullptr) value += residual[at];
      out[at] = rounded<T>(relu && value < 0 ? 0 : value);
    }
  }
};

}  // namespace voxlace::portable
