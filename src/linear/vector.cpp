#include "linear/vector.h"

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

}  // namespace

Array as_reals(const Array& array) {
  if (!is_complex(array.dtype())) return array;
  return {array.address(),
          real_type_of(array.dtype()),
          {2 * array.size()},
          array.device(),
          array.owner()};
}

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

Vector::Vector(const Context& ctx, Arrays parts) : ctx_(&ctx), parts_(std::move(parts)) {
  for (Array& part : parts_) part = packed(ctx, part);
}

Vector Vector::zeros(const Context& ctx, const Types& types) {
  Arrays parts;
  for (const auto& [shape, dtype] : types) parts.push_back(ctx.zeros(shape, dtype));
  return {ctx, std::move(parts)};
}

Vector Vector::uninitialized() const {
  Vector fresh = *this;
  for (Array& part : fresh.parts_) part = ctx_->result(part.shape(), part.dtype());
  return fresh;
}

double Vector::dot(const Vector& other) const {
  double sum = 0;
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    if (parts_[i].size() == 0) continue;
    sum += backend_of(*ctx_).vectors.dot(*ctx_, as_reals(parts_[i]), as_reals(other.parts_[i]));
  }
  return sum;
}

double Vector::norm() const { return std::sqrt(dot(*this)); }

void Vector::assign(double a, const Vector& x, double b, const Vector* y) {
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    if (parts_[i].size() == 0) continue;
    backend_of(*ctx_).vectors.scaled_sum(*ctx_, a, as_reals(x.parts_[i]), b,
                                         y != nullptr ? as_reals(y->parts_[i]) : Array(),
                                         as_reals(parts_[i]));
  }
}

Vector Vector::times(std::complex<double> factor) const {
  Vector product = uninitialized();
  if (factor.imag() == 0) {
    product.assign(factor.real(), *this, 0, nullptr);
    return product;
  }
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    if (parts_[i].size() == 0) continue;
    backend_of(*ctx_).vectors.scale_complex(*ctx_, factor, parts_[i], false, product.parts_[i]);
  }
  return product;
}

Vector Vector::conjugated() const {
  Vector result = *this;
  for (Array& part : result.parts_) {
    if (!is_complex(part.dtype()) || part.size() == 0) continue;
    const Array original = std::exchange(part, ctx_->result(part.shape(), part.dtype()));
    backend_of(*ctx_).vectors.scale_complex(*ctx_, 1, original, true, part);
  }
  return result;
}

Vector Vector::plus(double factor, const Vector& other) const {
  Vector sum = uninitialized();
  sum.assign(1, *this, factor, &other);
  return sum;
}

void Vector::update(double own, double factor, const Vector& other) {
  assign(own, *this, factor, &other);
}

void Vector::scale(double factor) { assign(factor, *this, 0, nullptr); }

}  // namespace voxlace::linear
