#include <algorithm>
#include <cmath>

#include "core/checks.h"
#include "linear/problem.h"

namespace voxlace::linear {
namespace {

/// Golub and Kahan's process: orthonormal u's and v's, between which the map is bidiagonal, with
/// the alphas on its diagonal and the betas below.
class Bidiagonalization {
 public:
  Bidiagonalization(const LinearMap& map, const Vector& start)
      : map_(map),
        transposed_(map.T()),
        u_(start),
        beta_(normalize(u_)),
        v_(adjoint(u_).copy()),
        alpha_(normalize(v_)) {}

  void advance() {
    u_.update(-alpha_, 1, v_.through(map_));
    beta_ = normalize(u_);
    v_.update(-beta_, 1, adjoint(u_));
    alpha_ = normalize(v_);
  }

  [[nodiscard]] Vector adjoint(const Vector& y) const {
    return y.conjugated().through(transposed_).conjugated();
  }
  [[nodiscard]] const Vector& v() const { return v_; }
  [[nodiscard]] double alpha() const { return alpha_; }
  [[nodiscard]] double beta() const { return beta_; }

 private:
  static double normalize(Vector& vector) {
    const double norm = vector.norm();
    if (norm > 0) vector.scale(1 / norm);
    return norm;
  }

  LinearMap map_;
  LinearMap transposed_;
  Vector u_;
  double beta_;
  Vector v_;
  double alpha_;
};

}  // namespace

Solution lsqr(const Context& ctx, const LinearMap& map, const Arrays& b,
              const SolverOptions& options, double damp) {
  const Problem problem(ctx, "lsqr", map, b, options);
  Checks(ctx, "lsqr").that(damp >= 0, "damp must be at least 0, but is ", damp);
  Bidiagonalization basis(map, problem.residual_of(problem.start));
  Vector change = Vector::zeros(ctx, map.in_types());
  Vector direction = basis.v().copy();

  // Rotations turn the bidiagonal into a triangle. `rho_bar` is its last diagonal entry and
  // `phi_bar` the residual, but for the part that damping has put in `damped`.
  double rho_bar = basis.alpha();
  double phi_bar = basis.beta();
  double damped = 0;
  double map_norm = 0;  // In Frobenius's norm, of what has been seen.
  double gradient = rho_bar * phi_bar;
  const double first_residual = phi_bar;
  const double precision = epsilon(map.in_types());

  std::int64_t iterations = 0;
  for (; iterations < problem.max_iterations && std::isfinite(gradient); ++iterations) {
    // These are estimates: aim below the tolerances, for the true values to meet them.
    const double residual = std::hypot(phi_bar, damped);
    if (residual <= std::max(problem.goal / 2, precision * first_residual)) break;
    if (gradient <= std::max(options.rtol / 2, precision) * map_norm * residual) break;
    const double alpha = basis.alpha();
    basis.advance();
    map_norm = std::hypot(map_norm, std::hypot(alpha, basis.beta(), damp));

    const double rho_damped = std::hypot(rho_bar, damp);
    damped = std::hypot(damped, phi_bar * (damp / rho_damped));
    phi_bar *= rho_bar / rho_damped;

    const double rho = std::hypot(rho_damped, basis.beta());
    const double cosine = rho_damped / rho;
    const double sine = basis.beta() / rho;
    change.update(1, cosine * phi_bar / rho, direction);
    direction.update(-sine * basis.alpha() / rho, 1, basis.v());
    rho_bar = -cosine * basis.alpha();
    phi_bar *= sine;
    gradient = std::abs(phi_bar * rho_bar);
  }

  const Vector x = problem.start.plus(1, change);
  const Vector r = problem.residual_of(x);
  const double residual = r.norm();
  const double objective = std::hypot(residual, damp * change.norm());
  gradient = basis.adjoint(r).plus(-damp * damp, change).norm();
  Outcome outcome =
      iterations < problem.max_iterations ? Outcome::stalled : Outcome::iteration_limit;
  if (objective <= problem.goal || gradient <= options.rtol * map_norm * objective)
    outcome = Outcome::converged;
  if (!std::isfinite(objective + gradient)) outcome = Outcome::not_finite;
  return {x.parts(), iterations, residual, outcome};
}

}  // namespace voxlace::linear
