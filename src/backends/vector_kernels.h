#pragma once

#include <complex>

#include "backends/backend.h"

namespace voxlace {

/// What linear maps and their solvers do with whole arrays. Those of one call have one type and
/// size, and are not empty; `out` may be an operand.
struct VectorKernels : Kernels {
  /// Of floats, summed in double precision in an order that the size fixes. Waits for the device.
  [[nodiscard]] virtual double dot(const Context& ctx, const Array& x, const Array& y) const = 0;
  /// a x + b y, of floats; a x if `y` is not defined.
  virtual void scaled_sum(const Context& ctx, double a, const Array& x, double b, const Array& y,
                          const Array& out) const = 0;
  /// a times complex `x`, or times its conjugate.
  virtual void scale_complex(const Context& ctx, std::complex<double> a, const Array& x,
                             bool conjugates, const Array& out) const = 0;
};

}  // namespace voxlace
