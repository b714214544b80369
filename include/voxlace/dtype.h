#pragma once

#include <cstddef>
#include <cstdint>
#include <ostream>
#include <string_view>
#include <type_traits>

#include "voxlace/error.h"
#include "voxlace/half.h"

namespace voxlace {

enum class DType : std::uint8_t {
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  float16,
  bfloat16,
  float32,
  float64,
  complex64,
  complex128,
};

[[nodiscard]] std::size_t size_of(DType dtype);
[[nodiscard]] std::string_view name_of(DType dtype);
std::ostream& operator<<(std::ostream& out, DType dtype);

[[nodiscard]] constexpr bool is_float(DType dtype) {
  return dtype >= DType::float16 && dtype <= DType::float64;
}
[[nodiscard]] constexpr bool is_complex(DType dtype) { return dtype >= DType::complex64; }
[[nodiscard]] constexpr bool is_integer(DType dtype) { return dtype < DType::float16; }
[[nodiscard]] constexpr bool is_half(DType dtype) {
  return dtype == DType::float16 || dtype == DType::bfloat16;
}

/// The type in which values of `dtype` are summed.
[[nodiscard]] constexpr DType accumulator_of(DType dtype) {
  return is_half(dtype) ? DType::float32 : dtype;
}
/// `std::complex`, or a type that is laid out like it.
template <class T>
concept ComplexNumber = requires(const T& value) { value.imag(); };

template <class T>
using Accumulator = std::conditional_t<std::is_same_v<T, double> || ComplexNumber<T>, T, float>;

template <class T>
[[nodiscard]] constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, Float16>)
    return DType::float16;
  else if constexpr (std::is_same_v<T, BFloat16>)
    return DType::bfloat16;
  else if constexpr (std::is_same_v<T, float>)
    return DType::float32;
  else if constexpr (std::is_same_v<T, double>)
    return DType::float64;
  else if constexpr (ComplexNumber<T>)
    return sizeof(T) == 8 ? DType::complex64 : DType::complex128;
  else {
    static_assert(std::is_integral_v<T>, "not an element type");
    constexpr int kWidthRank = sizeof(T) == 8 ? 3 : sizeof(T) / 2;
    return static_cast<DType>(kWidthRank + (std::is_signed_v<T> ? 0 : 4));
  }
}

/// Calls `visitor.template operator()<T>()` for the `T` among `Types` that `dtype` names.
template <class... Types, class Visitor>
void visit_among(DType dtype, const Visitor& visitor) {
  const bool found =
      ((dtype == dtype_of<Types>() && (visitor.template operator()<Types>(), true)) || ...);
  if (!found) fail<TypeError>("dtype", dtype, " is not supported here");
}

template <class Visitor>
void visit_float(DType dtype, const Visitor& visitor) {
  visit_among<Float16, BFloat16, float, double>(dtype, visitor);
}

template <class Visitor>
void visit_integer(DType dtype, const Visitor& visitor) {
  visit_among<std::int8_t, std::int16_t, std::int32_t, std::int64_t, std::uint8_t, std::uint16_t,
              std::uint32_t, std::uint64_t>(dtype, visitor);
}

}  // namespace voxlace
