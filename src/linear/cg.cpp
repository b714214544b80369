#include <algorithm>
#include <cmath>
#include <limits>

#include "linear/problem.h"

namespace voxlace::linear {
namespace {

/// Where each system stands. Those that have stopped take steps of zero.
struct Progress {
  std::vector<Outcome> outcomes;
  std::valarray<bool> is_running;
  std::int64_t iterations = 0;

  void stop_where(const std::valarray<bool>& condition, Outcome outcome) {
    for (std::size_t i = 0; i < outcomes.size(); ++i) {
      if (!is_running[i] || !condition[i]) continue;
      is_running[i] = false;
      outcomes[i] = outcome;
    }
  }
  [[nodiscard]] bool has_ended() const { return !is_running.max(); }
  [[nodiscard]] PerSystem while_running(PerSystem factors) const {
    factors[!is_running] = 0;
    return factors;
  }
};

std::valarray<bool> is_not_finite(const PerSystem& values) { return 0.0 * values != 0.0; }

/// Adds to `x` until the recurrence puts its residual `r` at `goal` or below.
void iterate(const Problem& problem, const std::optional<LinearMap>& preconditioner,
             const PerSystem& goal, Vector& x, Vector& r, Progress& progress) {
  const PerSystem ones = r.for_all(1);
  std::optional<Vector> direction;
  for (PerSystem earlier_rho = ones;; ++progress.iterations) {
    const PerSystem squares = r.dot(r);
    progress.stop_where(std::sqrt(squares) <= goal, Outcome::converged);
    if (progress.iterations == problem.max_iterations)
      progress.stop_where(progress.is_running, Outcome::iteration_limit);
    if (progress.has_ended()) return;
    const Vector z = preconditioner ? r.through(*preconditioner) : r;
    const PerSystem rho = preconditioner ? r.dot(z) : squares;
    if (direction) {
      direction->update(progress.while_running(rho / earlier_rho), ones, z);
    } else {
      direction = z.copy();
    }
    const Vector image = direction->through(problem.map);
    const PerSystem curvature = direction->dot(image);
    progress.stop_where(is_not_finite(curvature), Outcome::not_finite);
    progress.stop_where(rho == 0.0 || curvature == 0.0, Outcome::breakdown);
    if (progress.has_ended()) return;
    const PerSystem step = progress.while_running(rho / curvature);
    x.update(ones, step, *direction);
    r.update(ones, -step, image);
    earlier_rho = rho;
  }
}

}  // namespace

Solution cg(const Context& ctx, const LinearMap& map, const Arrays& b, const SolverOptions& options,
            const std::optional<LinearMap>& preconditioner) {
  const Types& types = map.out_types();
  std::vector<LinearMap> maps;
  const auto add_square = [&](std::string_view name, const LinearMap& square) {
    if (square.in_types() == types && square.out_types() == types) return maps.push_back(square);
    fail<TypeError>("cg", name, " must take and return ", types, ", but takes ", square.in_types(),
                    " and returns ", square.out_types());
  };
  add_square("the map", map);
  if (preconditioner) add_square("the preconditioner", *preconditioner);
  const Problem problem(ctx, "cg", maps, true, b, options);
  const PerSystem ones = problem.b.for_all(1);
  // Where b is zero, no residual but zero would meet a relative tolerance.
  PerSystem has_b = ones;
  has_b[problem.b.magnitude() == 0.0] = 0;
  Vector x = problem.start.times(has_b);

  // The recurrence drifts from the true residual, so start again from that while it helps.
  Progress progress{std::vector(ones.size(), Outcome::converged),
                    std::valarray<bool>(true, ones.size())};
  for (PerSystem earlier = ones * std::numeric_limits<double>::infinity();;) {
    Vector r = problem.residual_of(x);
    const PerSystem residual = r.norm();
    for (std::size_t i = 0; i < ones.size(); ++i) {
      Outcome& outcome = progress.outcomes[i];
      const bool is_met = residual[i] <= problem.goal[i];
      if (!std::isfinite(residual[i])) {
        outcome = Outcome::not_finite;
      } else if (is_met) {
        outcome = Outcome::converged;
      } else if (outcome == Outcome::converged && residual[i] >= earlier[i]) {
        outcome = Outcome::stalled;
      }
      progress.is_running[i] = !is_met && outcome == Outcome::converged;
    }
    if (progress.has_ended())
      return solution_of(x, progress.iterations, residual, progress.outcomes);
    earlier = residual;

    const PerSystem scale = r.normalizers(residual);
    PerSystem reachable = epsilon(types) * residual;
    for (std::size_t i = 0; i < ones.size(); ++i)
      reachable[i] = std::max(reachable[i], problem.goal[i]) * scale[i];
    r.scale(scale);
    Vector change = Vector::zeros(ctx, types, problem.systems);
    iterate(problem, preconditioner, reachable, change, r, progress);
    x.update(ones, 1.0 / scale, change);
  }
}

}  // namespace voxlace::linear
