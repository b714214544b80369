#include "linear/vector.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "backends/vector_kernels.h"

namespace voxlace::linear {
namespace {

DType real_type_of(DType dtype) {
  if (!is_complex(dtype)) return dtype;
  return dtype == DType::complex64 ? DType::float32 : DType::float64;
}

const VectorKernels& kernels_of(const Context* ctx) { return backend_of(*ctx).vectors; }

}  // namespace

std::int64_t dimension(const Types& types) {
  std::int64_t total = 0;
  for (const auto& [shape, dtype] : types) {
    std::int64_t size = is_complex(dtype) ? 2 : 1;
    for (const std::int64_t extent : shape) size *= extent;
    total += size;
  }
  return total;
}

double epsilon(const Types& types) {
  int digits = std::numeric_limits<double>::digits;
  for (const Spec& spec : types) {
    const DType dtype = real_type_of(spec.dtype);
    if (dtype == DType::float32) digits = std::min(digits, std::numeric_limits<float>::digits);
    if (is_half(dtype)) digits = std::min(digits, dtype == DType::float16 ? 11 : 8);
  }
  return std::ldexp(1.0, 1 - digits);
}

Vector::Vector(const Context& ctx, Arrays parts, Systems systems)
    : ctx_(&ctx), parts_(std::move(parts)), systems_(std::move(systems)) {
  for (Array& part : parts_) part = packed(ctx, part);
}

Vector Vector::zeros(const Context& ctx, const Types& types, Systems systems) {
  Arrays parts;
  for (const auto& [shape, dtype] : types) parts.push_back(ctx.zeros(shape, dtype));
  return {ctx, std::move(parts), std::move(systems)};
}

Vector Vector::noise(const Context& ctx, const Types& types, std::uint64_t seed, Systems systems) {
  Arrays parts;
  for (const auto& [shape, dtype] : types) parts.push_back(ctx.empty(shape, dtype));
  Vector noise(ctx, std::move(parts), std::move(systems));
  for (std::size_t i = 0; i < types.size(); ++i) {
    if (noise.parts_[i].size() == 0) continue;
    kernels_of(&ctx).fill_noise(ctx, seed * types.size() + i, noise.columns(i));
  }
  return noise;
}

Vector Vector::uninitialized() const {
  Vector fresh = *this;
  for (Array& part : fresh.parts_) part = ctx_->result(part.shape(), part.dtype());
  return fresh;
}

Array Vector::columns(std::size_t part) const {
  const Array& array = parts_[part];
  const Systems::Split& split = systems_.of_part(part);
  const std::int64_t rows = array.size() / (split.items * split.columns);
  return {array.address(),
          real_type_of(array.dtype()),
          {split.items, rows, split.columns * (is_complex(array.dtype()) ? 2 : 1)},
          array.device(),
          array.owner()};
}

std::size_t Vector::system_of(std::size_t part, std::size_t column) const {
  return systems_.of_part(part).first + (is_complex(parts_[part].dtype()) ? column / 2 : column);
}

PerSystem Vector::sums(const Vector* other) const {
  PerSystem totals = for_all(0);
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    if (parts_[i].size() == 0) continue;
    const std::vector<double> found = kernels_of(ctx_).column_sums(
        *ctx_, columns(i), other != nullptr ? other->columns(i) : Array());
    for (std::size_t column = 0; column < found.size(); ++column)
      totals[system_of(i, column)] += found[column];
  }
  return totals;
}

PerSystem Vector::norm() const {
  const PerSystem squares = dot(*this);
  if (squares.min() > 1e-280 && squares.max() < 1e280) return std::sqrt(squares);
  const PerSystem factors = normalizers(magnitude());
  const Vector scaled = times(factors);
  return std::sqrt(scaled.dot(scaled)) / factors;
}

PerSystem Vector::normalizers(const PerSystem& sizes) const {
  const bool is_double = epsilon(types_of(parts_)) == std::numeric_limits<double>::epsilon();
  const int most = is_double ? 1000 : 120;
  PerSystem factors = for_all(1);
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] > 0 && std::isfinite(sizes[i]))
      factors[i] = std::ldexp(1.0, std::clamp(-std::ilogb(sizes[i]), -most, most));
  }
  return factors;
}

void Vector::assign(const PerSystem& a, const Vector& x, const PerSystem& b, const Vector* y) {
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    if (parts_[i].size() == 0) continue;
    const Array out = columns(i);
    const Array second = y != nullptr ? y->columns(i) : Array();
    if (a.size() == 1) {
      kernels_of(ctx_).scaled_sum(*ctx_, a[0], x.columns(i), b[0], second, out);
      continue;
    }
    const Array factors = Context().empty({2, out.rows(), out.shape()[2]}, DType::float64);
    const auto count = static_cast<std::size_t>(factors.size() / 2);
    for (std::size_t column = 0; column < count; ++column) {
      factors.data<double>()[column] = a[system_of(i, column)];
      factors.data<double>()[count + column] = b[system_of(i, column)];
    }
    kernels_of(ctx_).scaled_column_sum(*ctx_, to_device(*ctx_, factors), x.columns(i), second, out);
  }
}

Vector Vector::times(const PerSystem& factor) const {
  Vector product = uninitialized();
  product.assign(factor, *this, for_all(0), nullptr);
  return product;
}

Vector Vector::times(std::complex<double> factor) const {
  if (factor.imag() == 0) return times(for_all(factor.real()));
  Vector product = uninitialized();
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    if (parts_[i].size() == 0) continue;
    kernels_of(ctx_).scale_complex(*ctx_, factor, parts_[i], false, product.parts_[i]);
  }
  return product;
}

Vector Vector::over(const Vector& divisors) const {
  Vector quotients = *this;
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    const Array& part = parts_[i];
    if (part.size() == 0) continue;
    const auto doubles = [&](const Vector& vector) {
      return to_host(*ctx_, packed(*ctx_, vector.columns(i), DType::float64));
    };
    const Array above = doubles(*this);
    const Array below = doubles(divisors);
    const Array divided = Context().empty(above.shape(), DType::float64);
    std::transform(above.data<double>(), above.data<double>() + above.size(), below.data<double>(),
                   divided.data<double>(), [](double a, double b) { return b == 0 ? 0 : a / b; });
    const Array reals = packed(*ctx_, to_device(*ctx_, divided), real_type_of(part.dtype()));
    quotients.parts_[i] = {reals.address(), part.dtype(), part.shape(), reals.device(),
                           reals.owner()};
  }
  return quotients;
}

Vector Vector::conjugated() const {
  Vector result = *this;
  for (Array& part : result.parts_) {
    if (!is_complex(part.dtype()) || part.size() == 0) continue;
    const Array original = std::exchange(part, ctx_->result(part.shape(), part.dtype()));
    kernels_of(ctx_).scale_complex(*ctx_, 1, original, true, part);
  }
  return result;
}

Vector Vector::plus(double factor, const Vector& other) const {
  Vector sum = uninitialized();
  sum.assign(for_all(1), *this, for_all(factor), &other);
  return sum;
}

void Vector::update(const PerSystem& own, const PerSystem& factor, const Vector& other) {
  assign(own, *this, factor, &other);
}

void Vector::add_magnitudes(double factor, const Vector& other) {
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    if (parts_[i].size() == 0) continue;
    kernels_of(ctx_).add_magnitudes(*ctx_, columns(i), factor, other.columns(i), columns(i));
  }
}

}  // namespace voxlace::linear
