#pragma once

#include "voxlace/context.h"

namespace voxlace {

/// A batch of matrices by their diagonals: (..., m) each, all float32 or all float64. Row i holds
/// `lower[i]`, `diagonal[i]` and `upper[i]`, so `lower[0]` and `upper[m - 1]` are ignored.
struct Tridiagonal {
  Array lower;
  Array diagonal;
  Array upper;
};

struct TridiagonalOptions {
  bool transpose = false;
  /// Lets the result take the memory of `b`, if that is packed and has the result's shape.
  bool overwrite_b = false;
  /// Waits for the device, and throws with the index of the first singular system.
  bool check = false;
};

/// The shape of `tridiagonal_solve`'s result, for arguments of these shapes; throws as it does.
[[nodiscard]] Shape tridiagonal_solution_shape(const Shape& lower, const Shape& diagonal,
                                               const Shape& upper, const Shape& b);

/// Solves A x = b for each system, as accurately as elimination with partial pivoting.
/// `b` is (..., m, k) if it has more axes than every diagonal, else (..., m). The leading axes of
/// all four broadcast. A singular system gives NaN, for that system alone.
[[nodiscard]] Array tridiagonal_solve(const Context& ctx, const Tridiagonal& a, const Array& b,
                                      const TridiagonalOptions& options = {});

}  // namespace voxlace
