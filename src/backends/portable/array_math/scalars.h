#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "backends/array_math.h"
#include "core/arithmetic.h"

// Arithmetic on one value, defined for every input: integers wrap, and a division by zero gives 0.

namespace voxlace::portable::scalars {

template <class T>
inline constexpr bool kIsFloat = std::is_floating_point_v<T>;
template <class T>
inline constexpr T kLowest = std::numeric_limits<T>::lowest();
template <class T>
inline constexpr T kGreatest = std::numeric_limits<T>::max();

/// The type in which `T` may overflow.
template <class T>
using Wrapping =
    std::conditional_t<kIsFloat<T>, T, std::conditional_t<sizeof(T) == 8, std::uint64_t, unsigned>>;

template <class T>
VOXLACE_HD bool is_nan(T a) {
  if constexpr (kIsFloat<T>) return a != a;  // NOLINT(misc-redundant-expression)
  return false;
}

template <class T>
VOXLACE_HD bool is_negative(T a) {
  if constexpr (std::is_signed_v<T>) return a < 0;
  return false;
}

/// A float becomes an integer by truncation. It saturates, and NaN gives the least integer, which
/// no range of cells holds.
template <class To, class From>
VOXLACE_HD To convert(From value) {
  if constexpr (sizeof(From) == 2) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (kIsFloat<From> && std::is_integral_v<To>) {
    constexpr auto kLow = static_cast<From>(kLowest<To>);
    constexpr auto kHigh = static_cast<From>(kGreatest<To>);
    const auto within = static_cast<To>(value > kLow && value < kHigh ? value : From{0});
    return value >= kHigh ? kGreatest<To> : value > kLow ? within : kLowest<To>;
  } else {
    return rounded<To>(value);
  }
}

template <class T>
VOXLACE_HD T add(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b));
}

template <class T>
VOXLACE_HD T sub(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) - static_cast<Wrapping<T>>(b));
}

template <class T>
VOXLACE_HD T mul(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b));
}

template <class T>
VOXLACE_HD T neg(T a) {
  return static_cast<T>(-static_cast<Wrapping<T>>(a));
}

template <class T>
VOXLACE_HD T abs(T a) {
  if constexpr (kIsFloat<T>) return std::fabs(a);
  return is_negative(a) ? neg(a) : a;
}

template <class T>
VOXLACE_HD T maximum(T a, T b) {
  const T greater = b > a ? b : a;  // One instruction, where a single test would be a branch.
  return is_nan(b) ? b : greater;
}

template <class T>
VOXLACE_HD T minimum(T a, T b) {
  const T lesser = b < a ? b : a;
  return is_nan(b) ? b : lesser;
}

// Unlike the library's, these four compile to vectors without SSE 4.1.

/// Ties go to the even neighbour.
template <class T>
VOXLACE_HD T round(T a) {
  constexpr T kFirstWithoutFraction = sizeof(T) == 4 ? 0x1p23 : 0x1p52;
  const T whole = (std::fabs(a) + kFirstWithoutFraction) - kFirstWithoutFraction;
  return std::fabs(a) < kFirstWithoutFraction ? std::copysign(whole, a) : a;
}

template <class T>
VOXLACE_HD T floor(T a) {
  const T nearest = round(a);
  return nearest > a ? nearest - 1 : nearest;
}

template <class T>
VOXLACE_HD T ceil(T a) {
  return -floor(-a);
}

template <class T>
VOXLACE_HD T trunc(T a) {
  return std::copysign(floor(std::fabs(a)), a);
}

template <class T>
VOXLACE_HD T trunc_div(T a, T b) {
  if constexpr (kIsFloat<T>) {
    return trunc(a / b);
  } else {
    if (b == 0) return 0;
    return is_negative(b) && b == static_cast<T>(-1) ? neg(a) : static_cast<T>(a / b);
  }
}

/// Has the sign of `a`.
template <class T>
VOXLACE_HD T fmod(T a, T b) {
  if constexpr (std::is_same_v<T, float>) {
    // Each step is exact in double, unless the quotient is huge. The library's takes ten times as
    // long.
    const double quotient = static_cast<double>(a) / b;
    if (!(std::fabs(quotient) < 0x1p28 && std::fabs(b) <= kGreatest<T>)) return std::fmod(a, b);
    return std::copysign(static_cast<T>(a - static_cast<double>(static_cast<int>(quotient)) * b),
                         a);
  } else if constexpr (kIsFloat<T>) {
    return std::fmod(a, b);
  } else {
    return b == 0 ? T{0} : sub(a, mul(trunc_div(a, b), b));
  }
}

/// Whether a division that left `rest` was rounded up.
template <class T>
VOXLACE_HD bool overshoots(T rest, T divisor) {
  return rest != 0 && is_negative(rest) != is_negative(divisor);
}

/// Has the sign of `b`.
template <class T>
VOXLACE_HD T remainder(T a, T b) {
  const T rest = fmod(a, b);
  return overshoots(rest, b) ? add(rest, b) : rest;
}

/// The floor of the exact quotient, which the rounded one may have passed.
template <class T>
VOXLACE_HD T floor_div(T a, T b) {
  if constexpr (std::is_same_v<T, float>) {
    // In double, a small quotient is never rounded to the next whole number.
    const double quotient = static_cast<double>(a) / b;
    if (std::fabs(quotient) < 0x1p20 && std::fabs(b) <= kGreatest<T>) {
      const auto whole = static_cast<int>(quotient);
      return std::copysign(static_cast<T>(whole - (quotient < whole)), static_cast<T>(quotient));
    }
  }
  const T rest = fmod(a, b);
  const T excess = overshoots(rest, b) ? 1 : 0;
  if constexpr (kIsFloat<T>) {
    if (b == 0) return a / b;
    const T nearly_whole = (a - rest) / b - excess;
    if (nearly_whole == 0) return std::copysign(T{0}, a / b);
    const T below = floor(nearly_whole);
    return nearly_whole - below > T{0.5} ? below + 1 : below;
  } else {
    return sub(trunc_div(a, b), excess);
  }
}

template <class T>
VOXLACE_HD T pow(T base, T exponent) {
  if constexpr (kIsFloat<T>) {
    return exponent == 2 ? base * base : std::pow(base, exponent);
  } else {
    if (is_negative(exponent) && abs(base) != 1) return 0;
    T power = 1;
    for (auto bits = static_cast<Wrapping<T>>(exponent); bits != 0; bits >>= 1) {
      if ((bits & 1) != 0) power = mul(power, base);
      base = mul(base, base);
    }
    return power;
  }
}

template <class T>
VOXLACE_HD bool shifts_all_out(T bits) {
  return static_cast<Wrapping<T>>(bits) >= 8 * sizeof(T);
}

template <class T>
VOXLACE_HD T shift_left(T a, T bits) {
  return shifts_all_out(bits) ? T{0} : static_cast<T>(static_cast<Wrapping<T>>(a) << bits);
}

template <class T>
VOXLACE_HD T shift_right(T a, T bits) {
  return static_cast<T>(shifts_all_out(bits) ? (is_negative(a) ? -1 : 0) : a >> bits);
}

/// Calls `visit(combine)`, where `combine(earlier, later)` has a type of its own.
template <class T, class Visit>
VOXLACE_HD void visit_combiner(Combiner combiner, const Visit& visit) {
  switch (combiner) {
    case Combiner::replace:
      return visit([](T /*a*/, T b) { return b; });
    case Combiner::sum:
      return visit([](T a, T b) { return add(a, b); });
    case Combiner::prod:
      return visit([](T a, T b) { return mul(a, b); });
    case Combiner::max:
      return visit([](T a, T b) { return maximum(a, b); });
    case Combiner::min:
      return visit([](T a, T b) { return minimum(a, b); });
  }
}

/// An unsigned number, as wide as `T`, that sorts as the value does. NaN is the greatest.
template <class T>
VOXLACE_HD std::uint64_t sort_key(T a) {
  using Bits = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;
  constexpr Bits kSign = std::is_signed_v<T> ? Bits{1} << (8 * sizeof(Bits) - 1) : 0;
  if constexpr (kIsFloat<T>) {
    const auto bits = same_bits<Bits>(a + T{0});  // which turns -0 into 0
    return is_nan(a) ? kGreatest<Bits> : (bits & kSign) != 0 ? ~bits : bits | kSign;
  } else {
    return static_cast<Bits>(a) ^ kSign;
  }
}

}  // namespace voxlace::portable::scalars
