#include "linear/problem.h"

#include <algorithm>
#include <cmath>

#include "core/checks.h"

namespace voxlace::linear {
namespace {

void check_arrays(const Checks& check, std::string_view name, const Arrays& arrays,
                  const Types& types) {
  for (const Array& array : arrays) check.array(name, array);
  if (types_of(arrays) != types)
    fail<TypeError>(check.where(), name, " must be ", types, ", not ", types_of(arrays));
}

const LinearMap& checked(const Checks& check, const LinearMap& map, const Arrays& b,
                         const SolverOptions& options) {
  check_arrays(check, "b", b, map.out_types());
  if (!options.x0.empty()) check_arrays(check, "x0", options.x0, map.in_types());
  check.that(options.rtol >= 0 && options.atol >= 0, "rtol and atol must be at least 0, but are ",
             options.rtol, " and ", options.atol);
  const std::int64_t most = options.max_iterations.value_or(0);
  check.that(most >= 0, "max_iterations must be at least 0, but is ", most);
  return map;  // NOLINT(bugprone-return-const-ref-from-parameter): it is one of `maps`.
}

}  // namespace

Problem::Problem(const Context& ctx, std::string_view solver, const std::vector<LinearMap>& maps,
                 bool are_symmetric, const Arrays& right_side, const SolverOptions& options)
    : map(checked(Checks(ctx, solver), maps.front(), right_side, options)),
      systems(independent_systems(ctx, maps, are_symmetric)),
      b(ctx, right_side, systems),
      start(options.x0.empty() ? Vector::zeros(ctx, map.in_types(), systems)
                               : Vector(ctx, options.x0, systems).copy()),
      goal(options.rtol * b.norm()),
      max_iterations(options.max_iterations.value_or(10 * dimension(map.in_types()))) {
  // The systems share atol, so that it holds for all of them together too.
  const double share = options.atol / std::sqrt(static_cast<double>(goal.size()));
  goal[goal < share] = share;
}

Solution solution_of(const Vector& x, std::int64_t iterations, const PerSystem& residuals,
                     const std::vector<Outcome>& outcomes) {
  double residual = 0;
  for (const double each : residuals) residual = std::hypot(residual, each);
  return {x.parts(), iterations, residual, std::ranges::max(outcomes)};
}

std::string_view describe(Outcome outcome) {
  switch (outcome) {
    case Outcome::converged:
      return "it converged";
    case Outcome::iteration_limit:
      return "it reached max_iterations";
    case Outcome::stalled:
      return "the residual stopped falling: the tolerance is below the rounding error, the map is "
             "too ill-conditioned for this type, or it or its transpose is not what the method "
             "needs";
    case Outcome::breakdown:
      return "the map or the preconditioner is not definite";
    default:
      return "it met NaN or infinity";
  }
}

}  // namespace voxlace::linear
