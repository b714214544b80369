#include <algorithm>
#include <cmath>
#include <utility>

#include "core/checks.h"
#include "linear/problem.h"

namespace voxlace::linear {
namespace {

/// Golub and Kahan's process: orthonormal u's and v's, between which the map is bidiagonal, with
/// the alphas on its diagonal and the betas below.
class Bidiagonalization {
 public:
  Bidiagonalization(const LinearMap& map, Vector start)
      : map_(map),
        transposed_(map.T()),
        u_(std::move(start)),
        beta_(normalize(u_)),
        v_(adjoint(u_).copy()),
        alpha_(normalize(v_)) {}

  void advance() {
    u_.update(-alpha_, u_.for_all(1), v_.through(map_));
    beta_ = normalize(u_);
    v_.update(-beta_, v_.for_all(1), adjoint(u_));
    alpha_ = normalize(v_);
  }

  [[nodiscard]] Vector adjoint(const Vector& y) const {
    return y.conjugated().through(transposed_).conjugated();
  }
  [[nodiscard]] const Vector& v() const { return v_; }
  [[nodiscard]] const PerSystem& alpha() const { return alpha_; }
  [[nodiscard]] const PerSystem& beta() const { return beta_; }

 private:
  static PerSystem normalize(Vector& vector) {
    PerSystem norm = vector.norm();
    vector.scale(norm.apply([](double size) { return size > 0 ? 1 / size : 1; }));
    return norm;
  }

  LinearMap map_;
  LinearMap transposed_;
  Vector u_;
  PerSystem beta_;
  Vector v_;
  PerSystem alpha_;
};

/// One system's rotations, which turn the bidiagonal into a triangle, and what they tell of the
/// solution so far. All of that is estimated.
class Rotations {
 public:
  /// The solution gains `along` times the direction, which then becomes v + `carry` times itself.
  struct Step {
    double along;
    double carry;
  };

  Rotations(double alpha, double beta, double damp, double goal, double precision)
      : damp_(damp),
        goal_(goal),
        precision_(precision),
        first_residual_(beta),
        alpha_(alpha),
        rho_bar_(alpha),
        phi_bar_(beta) {}

  Step advance(double beta, double alpha) {
    map_norm_ = std::hypot(map_norm_, std::hypot(std::exchange(alpha_, alpha), beta, damp_));
    const double rho_damped = std::hypot(rho_bar_, damp_);
    damped_ = std::hypot(damped_, phi_bar_ * (damp_ / rho_damped));
    phi_bar_ *= rho_bar_ / rho_damped;

    const double rho = std::hypot(rho_damped, beta);
    const double cosine = rho_damped / rho;
    const double sine = beta / rho;
    const Step step{cosine * phi_bar_ / rho, -sine * (alpha / rho)};
    rho_bar_ = -cosine * alpha;
    phi_bar_ *= sine;
    inverse_norm_ = std::max(inverse_norm_, direction_norm_ / rho);
    direction_norm_ = std::hypot(1, step.carry * direction_norm_);
    return step;
  }

  [[nodiscard]] bool is_finite() const { return std::isfinite(gradient()); }

  /// A small gradient may hide a large error along a singular vector that the process has yet to
  /// find. So only a gradient at the level of rounding ends it, whatever the tolerance.
  [[nodiscard]] bool has_ended() const {
    // It aims below the goal, for the true residual to meet it.
    return !is_finite() || residual() <= std::max(goal_ / 2, precision_ * first_residual_) ||
           gradient() <= largest_gradient() * precision_;
  }

  /// Whether what is left of the residual is out of the map's reach. The part within reach is the
  /// gradient, or its rounding error, over the least singular value.
  [[nodiscard]] bool is_at_minimum(double rtol) const {
    const double within_reach =
        std::max(gradient(), largest_gradient() * precision_) * inverse_norm_;
    const double rounding = std::min(1000 * precision_, std::sqrt(precision_)) * residual();
    return gradient() <= largest_gradient() * std::max(precision_, rtol * rtol) &&
           within_reach <= std::max(goal_, rounding);
  }

 private:
  [[nodiscard]] double residual() const { return std::hypot(phi_bar_, damped_); }
  [[nodiscard]] double gradient() const { return std::abs(phi_bar_ * rho_bar_); }
  [[nodiscard]] double largest_gradient() const { return map_norm_ * residual(); }

  double damp_;
  double goal_;
  double precision_;
  double first_residual_;
  double alpha_;
  /// The triangle's last diagonal entry.
  double rho_bar_;
  /// The residual, but for the part that damping has put in `damped_`.
  double phi_bar_;
  double damped_ = 0;
  double direction_norm_ = 1;
  /// The map's Frobenius norm and its pseudo-inverse's 2-norm, as far as they have been seen.
  double map_norm_ = 0;
  double inverse_norm_ = 0;
};

/// About how many times too large `column_norms_of` is.
constexpr double kNormExcess = 4;

/// A few times the norm of each column of the map, from its products with noise.
Vector column_norms_of(const Context& ctx, const Problem& problem, const Bidiagonalization& basis,
                       double damp) {
  constexpr std::uint64_t kProbes = 8;
  const auto noise = [&](const Types& types, std::uint64_t seed) {
    return Vector::noise(ctx, types, seed, problem.systems);
  };
  const Types& unknowns = problem.map.in_types();
  Vector column_norms = Vector::zeros(ctx, unknowns, problem.systems);
  for (std::uint64_t seed = 0; seed < kProbes; ++seed) {
    column_norms.add_magnitudes(1, basis.adjoint(noise(problem.map.out_types(), seed)));
    if (damp > 0) column_norms.add_magnitudes(damp, noise(unknowns, kProbes + seed));
  }
  return column_norms;
}

/// Where more than a few times `goal` can still be removed from a residual of norm `objective`.
/// Unlike the gradient's norm, this does not depend on the unknowns' units.
std::valarray<bool> can_gain(const Context& ctx, const Problem& problem,
                             const Bidiagonalization& basis, double damp, Vector gradient,
                             const PerSystem& objective, const PerSystem& goal) {
  const Vector column_norms = column_norms_of(ctx, problem, basis, damp);
  Vector from_one_unknown = gradient.copy();
  from_one_unknown.add_magnitudes(-1, column_norms.times(goal));
  std::valarray<bool> gains = from_one_unknown.magnitude() != 0.0;

  // Nearly parallel columns, such as ones and dates, gain only together. Conjugate gradients on
  // columns of equal norm find that, as long as the gradient is above its rounding error.
  constexpr int kSteps = 32;
  const PerSystem rounding =
      epsilon(problem.map.in_types()) / 2 * objective * column_norms.over(column_norms).norm();
  const PerSystem ones = gradient.for_all(1);
  std::valarray<bool> has_ended = gains;
  Vector direction = Vector::zeros(ctx, problem.map.in_types(), problem.systems);
  PerSystem earlier = ones;
  PerSystem gained(ones.size());
  for (int i = 0; i < kSteps; ++i) {
    const Vector scaled = gradient.over(column_norms);
    const PerSystem slope = scaled.norm();
    has_ended |= gains || slope <= rounding;
    if (has_ended.min()) break;
    const auto unless_ended = [&](PerSystem values) {
      values[has_ended] = 0;
      return values;
    };
    // The direction is kept over the slope, so that small ones stay within a half type's range.
    direction.update(unless_ended(slope / earlier), ones,
                     scaled.times(unless_ended(1.0 / slope)).over(column_norms));
    const Vector image = direction.through(problem.map);
    const Vector damped = direction.times(damp);
    const PerSystem step = unless_ended(slope / (image.dot(image) + damped.dot(damped)));
    gradient.update(ones, -step, basis.adjoint(image).plus(damp, damped));
    gained += step * slope;
    gains |= std::sqrt(gained) > kNormExcess * goal;
    earlier = slope;
  }
  return gains;
}

}  // namespace

Solution lsqr(const Context& ctx, const LinearMap& map, const Arrays& b,
              const SolverOptions& options, double damp) {
  Checks(ctx, "lsqr").that(damp >= 0, "damp must be at least 0, but is ", damp);
  const Problem problem(ctx, "lsqr", {map}, false, b, options);
  const PerSystem ones = problem.b.for_all(1);
  const std::size_t count = ones.size();
  const Vector first_residual = problem.residual_of(problem.start);
  // Until the end, residuals and the change of x are in these units.
  const PerSystem scale = first_residual.normalizers(first_residual.norm());
  PerSystem goal = problem.goal * scale;
  Bidiagonalization basis(map, first_residual.times(scale));
  Vector change = Vector::zeros(ctx, map.in_types(), problem.systems);
  Vector direction = basis.v().copy();
  std::vector<Rotations> systems;
  systems.reserve(count);
  for (std::size_t i = 0; i < count; ++i)
    systems.emplace_back(basis.alpha()[i], basis.beta()[i], damp, goal[i], epsilon(map.in_types()));

  std::int64_t iterations = 0;
  for (;
       iterations < problem.max_iterations && !std::ranges::all_of(systems, &Rotations::has_ended);
       ++iterations) {
    basis.advance();
    PerSystem along(count);
    PerSystem carry(count);
    for (std::size_t i = 0; i < count; ++i) {
      if (systems[i].has_ended()) continue;
      const Rotations::Step step = systems[i].advance(basis.beta()[i], basis.alpha()[i]);
      along[i] = step.along;
      carry[i] = step.carry;
    }
    change.update(ones, along, direction);
    direction.update(carry, ones, basis.v());
  }

  Vector x = problem.start;
  x.update(ones, 1.0 / scale, change);
  const Vector r = problem.residual_of(x).times(scale);
  const PerSystem residual = r.norm();
  const PerSystem damping = damp > 0 ? PerSystem(damp * change.norm()) : PerSystem(count);
  std::vector<Outcome> outcomes(count, Outcome::converged);
  std::vector<std::size_t> minima;
  for (std::size_t i = 0; i < count; ++i) {
    const double objective = std::hypot(residual[i], damping[i]);
    if (!std::isfinite(objective) || !systems[i].is_finite()) {
      outcomes[i] = Outcome::not_finite;
    } else if (objective > goal[i]) {
      outcomes[i] = systems[i].has_ended() ? Outcome::stalled : Outcome::iteration_limit;
      if (systems[i].is_at_minimum(options.rtol)) minima.push_back(i);
      goal[i] = std::max(goal[i], options.rtol * objective);
    }
  }
  if (!minima.empty()) {
    const Vector gradient = basis.adjoint(r).plus(-damp, change.times(damp));
    const PerSystem objective = std::sqrt(residual * residual + damping * damping);
    const std::valarray<bool> gains =
        can_gain(ctx, problem, basis, damp, gradient, objective, goal);
    for (const std::size_t i : minima) {
      if (!gains[i]) outcomes[i] = Outcome::converged;
    }
  }
  return solution_of(x, iterations, residual / scale, outcomes);
}

}  // namespace voxlace::linear
