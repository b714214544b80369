#include <algorithm>
#include <cmath>
#include <limits>

#include "linear/problem.h"

namespace voxlace::linear {
namespace {

/// Improves `x` until the recurrence puts its residual `r` at `goal` or below.
Outcome iterate(const Problem& problem, const std::optional<LinearMap>& preconditioner, double goal,
                Vector& x, Vector& r, std::int64_t& iterations) {
  std::optional<Vector> direction;
  for (double earlier_rho = 0;; ++iterations) {
    const double squares = r.dot(r);
    if (std::sqrt(squares) <= goal) return Outcome::converged;
    if (iterations == problem.max_iterations) return Outcome::iteration_limit;
    const Vector z = preconditioner ? r.through(*preconditioner) : r;
    const double rho = preconditioner ? r.dot(z) : squares;
    if (direction) {
      direction->update(rho / earlier_rho, 1, z);
    } else {
      direction = z.copy();
    }
    const Vector image = direction->through(problem.map);
    const double curvature = direction->dot(image);
    if (!std::isfinite(curvature)) return Outcome::not_finite;
    if (rho == 0 || curvature == 0) return Outcome::breakdown;
    x.update(1, rho / curvature, *direction);
    r.update(1, -rho / curvature, image);
    earlier_rho = rho;
  }
}

}  // namespace

Solution cg(const Context& ctx, const LinearMap& map, const Arrays& b, const SolverOptions& options,
            const std::optional<LinearMap>& preconditioner) {
  const Types& types = map.out_types();
  const auto require_square = [&](std::string_view name, const LinearMap& square) {
    if (square.in_types() == types && square.out_types() == types) return;
    fail<TypeError>("cg", name, " must take and return ", types, ", but takes ", square.in_types(),
                    " and returns ", square.out_types());
  };
  require_square("the map", map);
  if (preconditioner) require_square("the preconditioner", *preconditioner);
  const Problem problem(ctx, "cg", map, b, options);
  // No residual but zero would meet a relative tolerance.
  Vector x = problem.b.norm() == 0 ? Vector::zeros(ctx, types) : problem.start;

  // The recurrence drifts from the true residual, so start again from that while it helps.
  std::int64_t iterations = 0;
  Outcome outcome = Outcome::converged;
  for (double earlier = std::numeric_limits<double>::infinity();;) {
    Vector r = problem.residual_of(x);
    const double residual = r.norm();
    const auto ending = [&](Outcome how) { return Solution{x.parts(), iterations, residual, how}; };
    if (!std::isfinite(residual)) return ending(Outcome::not_finite);
    if (residual <= problem.goal) return ending(Outcome::converged);
    if (outcome != Outcome::converged) return ending(outcome);
    if (residual >= earlier) return ending(Outcome::stalled);
    earlier = residual;
    const double reachable = std::max(problem.goal, epsilon(types) * residual);
    outcome = iterate(problem, preconditioner, reachable, x, r, iterations);
  }
}

}  // namespace voxlace::linear
