#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "backends/cell.h"

// A metric gives squared distances that never shrink as a gap on one axis grows, rounding included.
// That is what makes it safe to skip a box. It has:
//
//   Coordinate, Distance, Real    what it reads, what it compares, and what a relation stores
//   between(a, b)                 the squared distance
//   limit(radius)                 the greatest distance within a radius that it gets right
//   beyond()                      no less than any distance

namespace voxlace::portable {

template <class T>
VOXLACE_HD T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
VOXLACE_HD T greater(T a, T b) {
  return a < b ? b : a;
}

VOXLACE_HD inline std::uint32_t gap(std::int32_t a, std::int32_t b) {
  return static_cast<std::uint32_t>(greater(a, b)) - static_cast<std::uint32_t>(lesser(a, b));
}

/// In the points' precision, summed in the order of the axes.
template <class T>
struct PointMetric {
  using Coordinate = T;
  using Distance = T;
  using Real = T;

  VOXLACE_HD static T between(const T (&a)[kMaxDims], const T (&b)[kMaxDims]) {
    T sum = (a[0] - b[0]) * (a[0] - b[0]);
    VOXLACE_UNROLL
    for (int axis = 1; axis < kMaxDims; ++axis) sum += (a[axis] - b[axis]) * (a[axis] - b[axis]);
    return sum;
  }
  static T limit(double radius) { return static_cast<T>(radius) * static_cast<T>(radius); }
  VOXLACE_HD static T beyond() { return static_cast<T>(INFINITY); }
};

/// In 32 bits, for cells closer than `kReach`.
struct NearCellMetric {
  using Coordinate = std::int32_t;
  using Distance = std::int32_t;
  using Real = double;

  static constexpr std::uint32_t kReach = 1 << 14;

  VOXLACE_HD static Distance between(const Coordinate (&a)[kMaxDims],
                                     const Coordinate (&b)[kMaxDims]) {
    std::uint32_t sum = 0;
    VOXLACE_UNROLL
    for (int axis = 0; axis < kMaxDims; ++axis) {
      const std::uint32_t side = lesser(gap(a[axis], b[axis]), kReach);
      sum += side * side;
    }
    return static_cast<Distance>(sum);
  }
  static Distance limit(double radius) {
    return static_cast<Distance>(std::min(radius * radius, kReach * kReach - 1.0));
  }
  VOXLACE_HD static Distance beyond() { return kMaxDims * kReach * kReach; }
};

/// An integer of up to 66 bits: the nearest double, and what that leaves over.
struct WideDistance {
  double nearest;
  std::int32_t rest = 0;

  VOXLACE_HD explicit operator double() const { return nearest; }
  VOXLACE_HD friend bool operator==(const WideDistance& a, const WideDistance& b) {
    return a.nearest == b.nearest && a.rest == b.rest;
  }
  VOXLACE_HD friend bool operator<(const WideDistance& a, const WideDistance& b) {
    return a.nearest != b.nearest ? a.nearest < b.nearest : a.rest < b.rest;
  }
};

/// Exact across all of int32.
struct CellMetric {
  using Coordinate = std::int32_t;
  using Distance = WideDistance;
  using Real = double;

  VOXLACE_HD static Distance between(const Coordinate (&a)[kMaxDims],
                                     const Coordinate (&b)[kMaxDims]) {
    std::int64_t high_words = 0;
    std::int64_t low_words = 0;
    VOXLACE_UNROLL
    for (int axis = 0; axis < kMaxDims; ++axis) {
      const std::uint64_t side = gap(a[axis], b[axis]);
      high_words += static_cast<std::uint32_t>(side * side >> 32);
      low_words += static_cast<std::uint32_t>(side * side);
    }
    // Both parts are exact, and so is the error of their sum.
    const double high = static_cast<double>(high_words) * 0x1p32;
    const auto low = static_cast<double>(low_words);
    const double nearest = high + low;
    return {nearest, static_cast<std::int32_t>(low - (nearest - high))};
  }
  static Distance limit(double radius) {
    const double square = radius * radius;
    if (square < 0x1p53 || square > 0x1p67) return {square, 0};
    return {square, static_cast<std::int32_t>(std::floor(std::fma(radius, radius, -square)))};
  }
  VOXLACE_HD static Distance beyond() { return {static_cast<double>(INFINITY), 0}; }
};

/// The metric that a search tries first, and the one for whatever that does not reach.
template <class T>
using FastMetric = std::conditional_t<std::is_integral_v<T>, NearCellMetric, PointMetric<T>>;
template <class T>
using ExactMetric = std::conditional_t<std::is_integral_v<T>, CellMetric, PointMetric<T>>;

template <class T>
bool fast_metric_reaches(double radius) {
  return !std::is_integral_v<T> || radius < NearCellMetric::kReach - 1;
}

}  // namespace voxlace::portable
