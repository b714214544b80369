#pragma once

#include <complex>
#include <cstdint>
#include <vector>

#include "backends/backend.h"

namespace voxlace {

/// What linear maps and their solvers do with whole arrays. Those of one call have one type and
/// size, and are not empty; `out` may be an operand. All but `scale_complex` take floats.
struct VectorKernels : Kernels {
  /// For (B, n, k) arrays, the B k sums over n of x y, or of |x| if `y` is not defined. They are in
  /// double precision, in an order that the shape fixes. Waits for the device.
  [[nodiscard]] virtual std::vector<double> column_sums(const Context& ctx, const Array& x,
                                                        const Array& y) const = 0;
  /// a x + b y; a x if `y` is not defined.
  virtual void scaled_sum(const Context& ctx, double a, const Array& x, double b, const Array& y,
                          const Array& out) const = 0;
  /// The same for (B, n, k) arrays, with the a and b of each column in float64 `factors`,
  /// (2, B, k). A factor of zero drops its term, even if that is NaN.
  virtual void scaled_column_sum(const Context& ctx, const Array& factors, const Array& x,
                                 const Array& y, const Array& out) const = 0;
  /// |x| + b |y|, or zero where that is negative.
  virtual void add_magnitudes(const Context& ctx, const Array& x, double b, const Array& y,
                              const Array& out) const = 0;
  /// Uniform in [-1, 1), and the same on every device.
  virtual void fill_noise(const Context& ctx, std::uint64_t seed, const Array& out) const = 0;
  /// a times complex `x`, or times its conjugate.
  virtual void scale_complex(const Context& ctx, std::complex<double> a, const Array& x,
                             bool conjugates, const Array& out) const = 0;
};

}  // namespace voxlace
