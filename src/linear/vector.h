#pragma once

#include <complex>
#include <cstdint>

#include "voxlace/linear_map.h"

namespace voxlace::linear {

/// A list of arrays as one vector. A complex number counts as two real ones, so `dot` is the real
/// part of the Hermitian product, which is all that the solvers need of it.
class Vector {
 public:
  /// Views those arrays that are packed. Only `zeros`, `copy` and the products may be updated.
  Vector(const Context& ctx, Arrays parts);
  [[nodiscard]] static Vector zeros(const Context& ctx, const Types& types);

  [[nodiscard]] const Arrays& parts() const { return parts_; }

  [[nodiscard]] double dot(const Vector& other) const;
  [[nodiscard]] double norm() const;

  [[nodiscard]] Vector copy() const { return times(1); }
  [[nodiscard]] Vector times(std::complex<double> factor) const;
  /// Shares the real parts' memory.
  [[nodiscard]] Vector conjugated() const;
  /// This plus `factor` times `other`.
  [[nodiscard]] Vector plus(double factor, const Vector& other) const;
  /// Becomes `own` times itself plus `factor` times `other`.
  void update(double own, double factor, const Vector& other);
  void scale(double factor);

  [[nodiscard]] Vector through(const LinearMap& map) const { return {*ctx_, map(*ctx_, parts_)}; }

 private:
  [[nodiscard]] Vector uninitialized() const;
  void assign(double a, const Vector& x, double b, const Vector* y);

  const Context* ctx_;
  Arrays parts_;
};

/// How many real numbers arrays of these types hold.
[[nodiscard]] std::int64_t dimension(const Types& types);
/// The gap after 1 in the coarsest of these types.
[[nodiscard]] double epsilon(const Types& types);
/// A packed array itself, or if complex its (real, imaginary) pairs in a row.
[[nodiscard]] Array as_reals(const Array& array);

}  // namespace voxlace::linear
