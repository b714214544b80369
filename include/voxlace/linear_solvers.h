#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "voxlace/linear_map.h"

// These need only a map's products. They wait for the device at each dot product, which is summed
// in double precision in a fixed order, so a solve repeats bit for bit. Columns, batch items and
// arrays that the map does not mix are separate systems, and each must meet the tolerance.

namespace voxlace::linear {

struct SolverOptions {
  /// Where to start; empty for zeros.
  Arrays x0{};
  /// The residual is to fall to rtol |b|, or to atol.
  double rtol = 1e-5;
  double atol = 0;
  /// By default, ten for each unknown.
  std::optional<std::int64_t> max_iterations{};
};

/// From the best to the gravest.
enum class Outcome : std::uint8_t { converged, iteration_limit, stalled, breakdown, not_finite };

/// A clause for messages.
[[nodiscard]] std::string_view describe(Outcome outcome);

struct Solution {
  Arrays x;
  std::int64_t iterations = 0;
  /// |b - A x|, from `x` itself and not from the recurrence; so is the outcome.
  double residual = 0;
  Outcome outcome = Outcome::converged;

  [[nodiscard]] bool converged() const { return outcome == Outcome::converged; }
};

/// Conjugate gradients, for a definite map that is symmetric, or Hermitian. `preconditioner`
/// is such a map too, and approximates the inverse.
[[nodiscard]] Solution cg(const Context& ctx, const LinearMap& map, const Arrays& b,
                          const SolverOptions& options = {},
                          const std::optional<LinearMap>& preconditioner = {});

/// Minimises |b - A x|² + damp² |x - x0|² for any map with a transpose, by Paige and Saunders's
/// method. It also converges when no more than the tolerance is left for the map to remove.
[[nodiscard]] Solution lsqr(const Context& ctx, const LinearMap& map, const Arrays& b,
                            const SolverOptions& options = {}, double damp = 0);

struct TransposeCheck {
  std::uint64_t seed = 0;
  /// By default, the square root of the precision of the map's coarsest type.
  std::optional<double> tolerance{};
};

/// The difference of <A x, y> and <x, Aᵀ y> on random vectors, relative to their expected size.
/// Above the tolerance it is a ValueError.
double check_transpose(const Context& ctx, const LinearMap& map,
                       const TransposeCheck& options = {});

}  // namespace voxlace::linear
