#pragma once

#include <cstdint>
#include <string_view>

#include "linear/vector.h"
#include "voxlace/linear_solvers.h"

namespace voxlace::linear {

/// A solver's arguments, checked.
struct Problem {
  Problem(const Context& ctx, std::string_view solver, const LinearMap& a, const Arrays& right_side,
          const SolverOptions& options);

  /// b - A x.
  [[nodiscard]] Vector residual_of(const Vector& x) const { return b.plus(-1, x.through(map)); }

  LinearMap map;
  Vector b;
  /// A copy, for the solver to update.
  Vector start;
  /// The residual's norm that is small enough.
  double goal;
  std::int64_t max_iterations;
};

}  // namespace voxlace::linear
