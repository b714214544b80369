#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "voxlace/array.h"

namespace voxlace::io {

/// Real values of one type, `step` bytes apart. Nothing need be aligned.
struct Strided {
  char* data = nullptr;
  std::ptrdiff_t step = 0;
  DType dtype = DType::float32;

  [[nodiscard]] Strided from(std::int64_t row) const { return {data + row * step, step, dtype}; }
};

/// Column `column` of a host array of two axes, or the whole of one with one.
[[nodiscard]] Strided strided(const Array& array, std::int64_t column = 0);

/// The two have the same type.
void copy_values(Strided from, Strided to, std::int64_t count);
void reverse_bytes(Strided values, std::int64_t count);

/// False if a 64-bit integer lost digits.
bool load_values(Strided from, std::span<double> to);
/// Returns how many were stored: it stops at a value that an integer type does not hold.
std::size_t store_values(std::span<const double> from, Strided to);

template <class Visitor>
void visit_real(DType dtype, const Visitor& visitor) {
  is_float(dtype) ? visit_float(dtype, visitor) : visit_integer(dtype, visitor);
}

/// From here on, float32 does not hold a coordinate's millimetres.
inline constexpr double kFarFromOrigin = 0x1p14;

}  // namespace voxlace::io
