#pragma once

#include <cstdint>
#include <numeric>

#include "backends/vector_kernels.h"
#include "core/arithmetic.h"
#include "core/complex.h"

namespace voxlace::portable {

/// Sums each column of each square tile of terms: x[i] * y[i], or x[i] if `y` is null. Adjacent
/// threads of a GPU read adjacent terms, and a CPU has the tile in its cache.
template <class T>
struct PartialSums {
  static constexpr std::int64_t kSide = 32;

  const T* x;
  const T* y;
  std::int64_t terms;
  double* sums;

  static std::int64_t count_for(std::int64_t size) { return ceil_div(size, kSide * kSide) * kSide; }

  VOXLACE_HD void operator()(std::int64_t i) const {
    const std::int64_t first = i / kSide * kSide * kSide + i % kSide;
    const std::int64_t end = first + kSide * kSide < terms ? first + kSide * kSide : terms;
    double sum = 0;
    for (std::int64_t at = first; at < end; at += kSide) {
      const double term = static_cast<Accumulator<T>>(x[at]);
      sum += y == nullptr ? term : term * static_cast<Accumulator<T>>(y[at]);
    }
    sums[i] = sum;
  }
};

template <class T, class Sum>
struct ScaledSum {
  Sum a;
  const T* x;
  Sum b;
  const T* y;
  T* out;

  VOXLACE_HD void operator()(std::int64_t /*row*/, std::int64_t first, std::int64_t last) const {
    for (std::int64_t i = first; i < last; ++i) {
      const Sum term = a * static_cast<Accumulator<T>>(x[i]);
      out[i] = rounded<T>(y == nullptr ? term : term + b * static_cast<Accumulator<T>>(y[i]));
    }
  }
};

template <class Real>
struct ScaleComplex {
  Complex<Real> a;
  const Complex<Real>* x;
  bool conjugates;
  Complex<Real>* out;

  VOXLACE_HD void operator()(std::int64_t i) const {
    out[i] = a * Complex<Real>(x[i].re, conjugates ? -x[i].im : x[i].im);
  }
};

template <class Executor>
struct Vectors final : VectorKernels {
  [[nodiscard]] double dot(const Context& ctx, const Array& x, const Array& y) const override {
    constexpr std::int64_t kSummedOnHost = 1024;
    Array sums;
    visit_float(x.dtype(), [&]<class T>() { sums = partial_sums<T>(ctx, x, y); });
    while (sums.size() > kSummedOnHost) sums = partial_sums<double>(ctx, sums, {});
    const Array host = to_host(ctx, sums);
    return std::accumulate(host.data<double>(), host.data<double>() + host.size(), 0.0);
  }

  void scaled_sum(const Context& ctx, double a, const Array& x, double b, const Array& y,
                  const Array& out) const override {
    visit_float(x.dtype(), [&]<class T>() {
      using Sum = typename Executor::template Sum<T>;
      Executor::for_each_span(ctx, 1, x.size(),
                              ScaledSum<T, Sum>{static_cast<Sum>(a), x.data<T>(),
                                                static_cast<Sum>(b), y.data<T>(), out.data<T>()});
    });
  }

  void scale_complex(const Context& ctx, std::complex<double> a, const Array& x, bool conjugates,
                     const Array& out) const override {
    visit_among<Complex<float>, Complex<double>>(x.dtype(), [&]<class T>() {
      Executor::for_each(ctx, x.size(),
                         ScaleComplex<decltype(T::re)>{T(Complex<double>(a.real(), a.imag())),
                                                       x.data<T>(), conjugates, out.data<T>()});
    });
  }

 private:
  template <class T>
  static Array partial_sums(const Context& ctx, const Array& x, const Array& y) {
    const std::int64_t count = PartialSums<T>::count_for(x.size());
    Array sums = ctx.empty({count}, DType::float64);
    Executor::for_each(ctx, count,
                       PartialSums<T>{x.data<T>(), y.data<T>(), x.size(), sums.data<double>()});
    return sums;
  }
};

}  // namespace voxlace::portable
