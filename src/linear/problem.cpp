#include "linear/problem.h"

#include <algorithm>

#include "core/checks.h"

namespace voxlace::linear {
namespace {

Vector checked(const Context& ctx, std::string_view solver, std::string_view name,
               const Arrays& arrays, const Types& types) {
  for (const Array& array : arrays) Checks(ctx, solver).array(name, array);
  if (types_of(arrays) != types)
    fail<TypeError>(solver, name, " must be ", types, ", not ", types_of(arrays));
  return {ctx, arrays};
}

}  // namespace

Problem::Problem(const Context& ctx, std::string_view solver, const LinearMap& a,
                 const Arrays& right_side, const SolverOptions& options)
    : map(a),
      b(checked(ctx, solver, "b", right_side, a.out_types())),
      start(options.x0.empty() ? Vector::zeros(ctx, a.in_types())
                               : checked(ctx, solver, "x0", options.x0, a.in_types()).copy()),
      goal(std::max(options.rtol * b.norm(), options.atol)),
      max_iterations(options.max_iterations.value_or(10 * dimension(a.in_types()))) {
  const Checks check(ctx, solver);
  check.that(options.rtol >= 0 && options.atol >= 0, "rtol and atol must be at least 0, but are ",
             options.rtol, " and ", options.atol);
  check.that(max_iterations >= 0, "max_iterations must be at least 0, but is ", max_iterations);
}

std::string_view describe(Outcome outcome) {
  switch (outcome) {
    case Outcome::converged:
      return "it converged";
    case Outcome::iteration_limit:
      return "it reached max_iterations";
    case Outcome::stalled:
      return "the residual stopped falling: the tolerance is below the rounding error, or the map "
             "or its transpose is not what the method needs";
    case Outcome::breakdown:
      return "the map or the preconditioner is not definite";
    default:
      return "it met NaN or infinity";
  }
}

}  // namespace voxlace::linear
