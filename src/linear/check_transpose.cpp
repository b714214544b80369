#include <algorithm>
#include <cmath>
#include <random>

#include "core/checks.h"
#include "linear/vector.h"
#include "voxlace/linear_solvers.h"

namespace voxlace::linear {
namespace {

constexpr int kTrials = 3;

/// Uniform in [-1, 1), and the same on every device and with every standard library.
Vector random_vector(const Context& ctx, const Types& types, std::mt19937_64& random) {
  const Context host;
  Arrays parts;
  for (const auto& [shape, dtype] : types) {
    const Array part = host.empty(shape, dtype);
    const Array values = host.empty(as_reals(part).shape(), DType::float64);
    for (double& value : values.span<double>()) value = std::ldexp(random() >> 11, -52) - 1;
    copy_into(host, values, as_reals(part));
    parts.push_back(to_device(ctx, part));
  }
  return {ctx, parts};
}

struct Product {
  double value;
  /// The size that it has for a typical `y`. The value itself may be near zero by chance.
  double scale;
};

/// The real part of <A x, y>, without conjugation.
Product product(const LinearMap& map, const Vector& x, const Vector& y) {
  const Vector image = x.through(map);
  const auto terms = static_cast<double>(std::max<std::int64_t>(dimension(map.out_types()), 1));
  return {image.dot(y.conjugated()), image.norm() * y.norm() / std::sqrt(terms)};
}

}  // namespace

double check_transpose(const Context& ctx, const LinearMap& map, const TransposeCheck& options) {
  const Checks check(ctx, "check_transpose");
  const LinearMap transposed = map.T();
  const double tolerance = options.tolerance.value_or(
      std::sqrt(std::max(epsilon(map.in_types()), epsilon(map.out_types()))));
  std::mt19937_64 random(options.seed);
  double worst = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    const Vector x = random_vector(ctx, map.in_types(), random);
    const Vector y = random_vector(ctx, map.out_types(), random);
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
