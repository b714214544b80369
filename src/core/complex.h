#pragma once

#include "voxlace/dtype.h"

namespace voxlace {

/// Laid out like `std::complex`, whose product is slow on the host and missing on a GPU.
template <class Real>
struct Complex {
  Real re;
  Real im;

  Complex() = default;
  VOXLACE_HD constexpr Complex(Real real, Real imaginary = 0) : re(real), im(imaginary) {}
  template <class Other>
  VOXLACE_HD constexpr explicit Complex(Complex<Other> other)
      : re(static_cast<Real>(other.re)), im(static_cast<Real>(other.im)) {}

  [[nodiscard]] VOXLACE_HD constexpr Real real() const { return re; }
  [[nodiscard]] VOXLACE_HD constexpr Real imag() const { return im; }

  VOXLACE_HD friend constexpr Complex operator+(Complex a, Complex b) {
    return {a.re + b.re, a.im + b.im};
  }
  VOXLACE_HD friend constexpr Complex operator*(Complex a, Complex b) {
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
  }
  VOXLACE_HD constexpr Complex& operator+=(Complex other) { return *this = *this + other; }
  VOXLACE_HD friend constexpr bool operator==(Complex a, Complex b) {
    return a.re == b.re && a.im == b.im;
  }
};

/// The types of a sparse matrix's values.
template <class Visitor>
void visit_float_or_complex(DType dtype, const Visitor& visitor) {
  visit_among<Float16, BFloat16, float, double, Complex<float>, Complex<double>>(dtype, visitor);
}

}  // namespace voxlace
