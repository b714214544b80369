#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "linear/vector.h"
#include "voxlace/linear_solvers.h"

namespace voxlace::linear {

/// A solver's arguments, checked.
struct Problem {
  /// `maps` are the matrix and any preconditioner.
  Problem(const Context& ctx, std::string_view solver, const std::vector<LinearMap>& maps,
          bool are_symmetric, const Arrays& right_side, const SolverOptions& options);

  /// b - A x.
  [[nodiscard]] Vector residual_of(const Vector& x) const { return b.plus(-1, x.through(map)); }

  LinearMap map;
  Systems systems;
  Vector b;
  /// A copy, for the solver to update.
  Vector start;
  /// The residual's norm that is small enough.
  PerSystem goal;
  std::int64_t max_iterations;
};

/// From each system's residual and outcome. The gravest outcome stands for all.
[[nodiscard]] Solution solution_of(const Vector& x, std::int64_t iterations,
                                   const PerSystem& residuals,
                                   const std::vector<Outcome>& outcomes);

}  // namespace voxlace::linear
