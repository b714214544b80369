#pragma once

#include <complex>
#include <cstdint>

#include "linear/systems.h"

namespace voxlace::linear {

/// A list of arrays as one vector in each of some systems. A complex number counts as two real
/// ones, so `dot` is the real part of the Hermitian product, which is all that the solvers need.
class Vector {
 public:
  /// Views those arrays that are packed. Only `zeros`, `copy` and the products may be updated.
  Vector(const Context& ctx, Arrays parts, Systems systems = {});
  [[nodiscard]] static Vector zeros(const Context& ctx, const Types& types, Systems systems = {});
  /// Uniform in [-1, 1), and the same on every device.
  [[nodiscard]] static Vector noise(const Context& ctx, const Types& types, std::uint64_t seed,
                                    Systems systems = {});

  [[nodiscard]] const Arrays& parts() const { return parts_; }
  [[nodiscard]] PerSystem for_all(double value) const { return PerSystem(value, systems_.count()); }

  [[nodiscard]] PerSystem dot(const Vector& other) const { return sums(&other); }
  /// The sum of the absolute values.
  [[nodiscard]] PerSystem magnitude() const { return sums(nullptr); }
  /// Right even where its square is beyond the range of a double.
  [[nodiscard]] PerSystem norm() const;
  /// Powers of two that bring `sizes` near 1, as far as this vector's types can hold them.
  [[nodiscard]] PerSystem normalizers(const PerSystem& sizes) const;

  [[nodiscard]] Vector copy() const { return times(for_all(1)); }
  [[nodiscard]] Vector times(const PerSystem& factor) const;
  [[nodiscard]] Vector times(std::complex<double> factor) const;
  /// Value by value, and zero where the divisor is. It divides on the host, so it is for rare use.
  [[nodiscard]] Vector over(const Vector& divisors) const;
  /// Shares the real parts' memory.
  [[nodiscard]] Vector conjugated() const;
  /// This plus `factor` times `other`.
  [[nodiscard]] Vector plus(double factor, const Vector& other) const;
  /// Becomes `own` times itself plus `factor` times `other`.
  void update(const PerSystem& own, const PerSystem& factor, const Vector& other);
  void scale(const PerSystem& factor) { assign(factor, *this, for_all(0), nullptr); }
  /// Each value v becomes |v| + `factor` |w|, for the w of `other`, or zero if that is negative.
  void add_magnitudes(double factor, const Vector& other);

  [[nodiscard]] Vector through(const LinearMap& map) const {
    return {*ctx_, map(*ctx_, parts_), systems_};
  }

 private:
  [[nodiscard]] Vector uninitialized() const;
  /// A part's real numbers as (items, rows, columns). A complex column is two.
  [[nodiscard]] Array columns(std::size_t part) const;
  [[nodiscard]] std::size_t system_of(std::size_t part, std::size_t column) const;
  [[nodiscard]] PerSystem sums(const Vector* other) const;
  void assign(const PerSystem& a, const Vector& x, const PerSystem& b, const Vector* y);

  const Context* ctx_;
  Arrays parts_;
  Systems systems_;
};

/// How many real numbers arrays of these types hold.
[[nodiscard]] std::int64_t dimension(const Types& types);
/// The gap after 1 in the coarsest of these types.
[[nodiscard]] double epsilon(const Types& types);

}  // namespace voxlace::linear
