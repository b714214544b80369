#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/checks.h"
#include "linear/vector.h"
#include "voxlace/linear_solvers.h"

namespace voxlace::linear {
namespace {

constexpr int kTrials = 3;

struct Product {
  double value;
  /// The size that it has for a typical `y`. The value itself may be near zero by chance.
  double scale;
};

/// The real part of <A x, y>, without conjugation.
Product product(const LinearMap& map, const Vector& x, const Vector& y) {
  const Vector image = x.through(map);
  // Noise has a mean square of 1 / 3.
  return {image.dot(y.conjugated())[0], image.norm()[0] / std::numbers::sqrt3};
}

}  // namespace

double check_transpose(const Context& ctx, const LinearMap& map, const TransposeCheck& options) {
  const Checks check(ctx, "check_transpose");
  const LinearMap transposed = map.T();
  const double tolerance = options.tolerance.value_or(
      std::sqrt(std::max(epsilon(map.in_types()), epsilon(map.out_types()))));
  std::uint64_t seed = options.seed * 2 * kTrials;
  double worst = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    const Vector x = Vector::noise(ctx, map.in_types(), seed++);
    const Vector y = Vector::noise(ctx, map.out_types(), seed++);
    const Product forward = product(map, x, y);
    const Product backward = product(transposed, y, x);
    const double difference = std::abs(forward.value - backward.value);
    const double error = difference == 0 ? 0 : difference / std::max(forward.scale, backward.scale);
    check.that(error <= tolerance, "the transpose of ", map.name(), " has a relative error of ",
               error, ", above ", tolerance, ": <Ax, y> is ", forward.value, " and <x, A.T y> is ",
               backward.value);
    worst = std::max(worst, error);
  }
  return worst;
}

}  // namespace voxlace::linear
