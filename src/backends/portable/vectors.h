#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "backends/vector_kernels.h"
#include "core/arithmetic.h"
#include "core/complex.h"

namespace voxlace::portable {

/// Shortens the middle axis of (B, terms, columns) to `count` sums of x y, or of x or |x| if `y` is
/// null. A tile's sums take its terms in turn, so adjacent threads of a GPU read adjacent terms,
/// and a CPU has the tile in its cache.
template <class T>
struct PartialSums {
  static constexpr std::int64_t kTermsInSum = 32;

  const T* x;
  const T* y;
  bool takes_magnitudes;
  std::int64_t terms;
  std::int64_t columns;
  double* sums = nullptr;
  std::int64_t sums_in_tile = terms <= kTermsInSum ? 1 : 32;
  std::int64_t count = ceil_div(terms, sums_in_tile* kTermsInSum) * sums_in_tile;

  VOXLACE_HD void operator()(std::int64_t i) const {
    const std::int64_t row = i / columns;
    const std::int64_t item = row / count;
    const std::int64_t place = row - item * count;
    const std::int64_t offset = item * terms * columns + (i - row * columns);
    const std::int64_t tile = sums_in_tile * kTermsInSum;
    const std::int64_t first = place / sums_in_tile * tile + place % sums_in_tile;
    const std::int64_t end = first + tile < terms ? first + tile : terms;
    double sum = 0;
    for (std::int64_t at = offset + first * columns; at < offset + end * columns;
         at += sums_in_tile * columns) {
      const double term = static_cast<Accumulator<T>>(x[at]);
      if (y != nullptr) {
        sum += term * static_cast<Accumulator<T>>(y[at]);
      } else {
        sum += takes_magnitudes ? std::fabs(term) : term;
      }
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

template <class T, class Sum>
struct ScaledColumnSum {
  const double* a;
  const T* x;
  const double* b;
  const T* y;
  std::int64_t item_size;
  std::int64_t columns;
  T* out;

  VOXLACE_HD void operator()(std::int64_t item, std::int64_t first, std::int64_t last) const {
    std::int64_t column = first % columns;
    for (std::int64_t i = item * item_size + first; i < item * item_size + last; ++i) {
      const std::int64_t own = item * columns + column;
      out[i] = rounded<T>(term(a[own], x, i) + term(b[own], y, i));
      column = column + 1 == columns ? 0 : column + 1;
    }
  }

  VOXLACE_HD static Sum term(double factor, const T* values, std::int64_t i) {
    return factor == 0 ? Sum{0} : static_cast<Sum>(factor) * static_cast<Accumulator<T>>(values[i]);
  }
};

template <class T>
struct AddMagnitudes {
  const T* x;
  double b;
  const T* y;
  T* out;

  VOXLACE_HD void operator()(std::int64_t i) const {
    const double sum = std::fabs(static_cast<Accumulator<T>>(x[i])) +
                       b * std::fabs(static_cast<Accumulator<T>>(y[i]));
    out[i] = rounded<T>(sum < 0 ? 0 : sum);
  }
};

template <class T>
struct FillNoise {
  std::uint64_t seed;
  T* out;

  VOXLACE_HD void operator()(std::int64_t i) const {
    const std::uint64_t bits = scrambled(scrambled(seed) + static_cast<std::uint64_t>(i));
    out[i] = rounded<T>(static_cast<double>(bits >> 11) * 0x1p-52 - 1);
  }

  VOXLACE_HD static std::uint64_t scrambled(std::uint64_t bits) {
    constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    for (int round = 0; round < 3; ++round) bits = ((bits ^ bits >> 31) + 1) * kGoldenRatio;
    return bits;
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
  [[nodiscard]] std::vector<double> column_sums(const Context& ctx, const Array& x,
                                                const Array& y) const override {
    constexpr std::int64_t kSummedOnHost = 1024;
    Array sums;
    visit_float(x.dtype(), [&]<class T>() { sums = partial_sums<T>(ctx, x, y, true); });
    while (sums.size() > kSummedOnHost && sums.shape()[1] > 1)
      sums = partial_sums<double>(ctx, sums, {}, false);
    const Array host = to_host(ctx, sums);
    const std::int64_t count = sums.shape()[1];
    const std::int64_t columns = sums.shape()[2];
    std::vector<double> totals(static_cast<std::size_t>(sums.rows() * columns));
    const double* term = host.data<double>();
    for (std::int64_t row = 0; row < sums.rows() * count; ++row) {
      double* own = totals.data() + row / count * columns;
      for (std::int64_t column = 0; column < columns; ++column) own[column] += *term++;
    }
    return totals;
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

  void scaled_column_sum(const Context& ctx, const Array& factors, const Array& x, const Array& y,
                         const Array& out) const override {
    const double* a = factors.data<double>();
    const std::int64_t item_size = x.size() / x.rows();
    visit_float(x.dtype(), [&]<class T>() {
      Executor::for_each_span(ctx, x.rows(), item_size,
                              ScaledColumnSum<T, typename Executor::template Sum<T>>{
                                  a, x.data<T>(), a + factors.size() / 2, y.data<T>(), item_size,
                                  x.shape()[2], out.data<T>()});
    });
  }

  void add_magnitudes(const Context& ctx, const Array& x, double b, const Array& y,
                      const Array& out) const override {
    visit_float(x.dtype(), [&]<class T>() {
      Executor::for_each(ctx, x.size(),
                         AddMagnitudes<T>{x.data<T>(), b, y.data<T>(), out.data<T>()});
    });
  }

  void fill_noise(const Context& ctx, std::uint64_t seed, const Array& out) const override {
    visit_float(out.dtype(), [&]<class T>() {
      Executor::for_each(ctx, out.size(), FillNoise<T>{seed, out.data<T>()});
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
  static Array partial_sums(const Context& ctx, const Array& x, const Array& y,
                            bool takes_magnitudes) {
    PartialSums<T> kernel{x.data<T>(), y.data<T>(), takes_magnitudes, x.shape()[1], x.shape()[2]};
    Array sums = ctx.empty({x.rows(), kernel.count, kernel.columns}, DType::float64);
    kernel.sums = sums.data<double>();
    Executor::for_each(ctx, sums.size(), kernel);
    return sums;
  }
};

}  // namespace voxlace::portable
