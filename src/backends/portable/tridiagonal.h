#pragma once

#include <cmath>
#include <cstdint>
#include <utility>

#include "backends/tridiagonal_kernels.h"

// Gaussian elimination with partial pivoting, one row after another.

namespace voxlace::portable {

/// One matrix. `below[i]` is its entry (i + 1, i) and `above[i]` its entry (i, i + 1), so the
/// ignored corners are out of reach and transposing is a swap.
template <class T>
struct Bands {
  const T* below;
  const T* diagonal;
  const T* above;
  std::int64_t m;
};

/// The arguments of `TridiagonalKernels::solve`, as a kernel reads them.
template <class T>
struct TridiagonalBatch {
  Bands<T> first;
  std::int64_t below_step;
  std::int64_t diagonal_step;
  std::int64_t above_step;
  std::int64_t count;
  std::int64_t columns;
  const T* b;
  T* x;
  std::int32_t* singular;

  TridiagonalBatch(const TridiagonalSystems& systems, const Array& right_sides,
                   const Array& solutions, const Array& flags)
      : first{systems.lower.data<T>() + 1, systems.diagonal.data<T>(), systems.upper.data<T>(),
              solutions.cols()},
        below_step(systems.lower.strides()[0]),
        diagonal_step(systems.diagonal.strides()[0]),
        above_step(systems.upper.strides()[0]),
        count(solutions.rows()),
        columns(solutions.shape()[2]),
        b(right_sides.data<T>()),
        x(solutions.data<T>()),
        singular(flags.data<std::int32_t>()) {
    if (!systems.is_transposed) return;
    std::swap(first.below, first.above);
    std::swap(below_step, above_step);
  }

  [[nodiscard]] VOXLACE_HD Bands<T> bands(std::int64_t system) const {
    return {first.below + system * below_step, first.diagonal + system * diagonal_step,
            first.above + system * above_step, first.m};
  }
  /// Where a system starts in `b` and `x`.
  [[nodiscard]] VOXLACE_HD std::int64_t offset(std::int64_t system) const {
    return system * first.m * columns;
  }
  VOXLACE_HD void report_singular(std::int64_t system) const {
    if (singular != nullptr) singular[system] = 1;
  }
};

/// A row of the triangular factor, from its diagonal on. Only a swap fills `second`.
template <class Real>
struct UpperRow {
  Real pivot;
  Real first;
  Real second;
};

/// Walks down a matrix, carrying the row that has not yet served as a pivot.
template <class T, class Real = T>
class Elimination {
 public:
  struct Step {
    /// The pivot row: the carried one, or if `swaps` the next of the matrix.
    UpperRow<Real> row;
    bool swaps;
    /// The other of the two, less `factor` times the pivot row, is carried on.
    Real factor;
  };

  VOXLACE_HD explicit Elimination(const Bands<T>& a)
      : a_(a), lead_(a.diagonal[0]), trail_(a.m > 1 ? a.above[0] : 0) {}

  /// Clears entry (i + 1, i). Called for each i below m - 1, in order.
  VOXLACE_HD Step step(std::int64_t i) {
    const UpperRow<Real> carried{lead_, trail_, 0};
    const UpperRow<Real> next{a_.below[i], a_.diagonal[i + 1], i + 2 < a_.m ? a_.above[i + 1] : 0};
    const bool swaps = std::fabs(next.pivot) > std::fabs(carried.pivot);
    const UpperRow<Real> row = swaps ? next : carried;
    const UpperRow<Real> other = swaps ? carried : next;
    const Real factor = other.pivot / row.pivot;
    lead_ = other.first - factor * row.first;
    trail_ = swaps ? -factor * next.second : next.second;
    met_zero_ |= row.pivot == 0;
    return {row, swaps, factor};
  }

  /// These two hold after the last step.
  [[nodiscard]] VOXLACE_HD bool is_singular() const { return met_zero_ || lead_ == 0; }
  /// NaN for a singular matrix, which substitution spreads to every unknown.
  [[nodiscard]] VOXLACE_HD Real last_pivot() const { return is_singular() ? Real(NAN) : lead_; }

 private:
  Bands<T> a_;
  Real lead_;
  Real trail_;
  bool met_zero_ = false;
};

/// What substitution needs of a row.
template <class Real>
struct EliminatedRow {
  UpperRow<Real> row;
  Real right_side;
};

/// Solves one column of one system. `scratch` has room for m - 1 rows, `scratch_step` apart.
template <class T, class Real>
VOXLACE_HD void solve_column(const TridiagonalBatch<T>& batch, std::int64_t system,
                             std::int64_t column, EliminatedRow<Real>* scratch,
                             std::int64_t scratch_step = 1) {
  const std::int64_t last = batch.first.m - 1;
  const std::int64_t k = batch.columns;
  const T* b = batch.b + batch.offset(system) + column;
  T* x = batch.x + batch.offset(system) + column;

  Elimination<T, Real> elimination(batch.bands(system));
  Real carried = b[0];
  for (std::int64_t i = 0; i < last; ++i) {
    const auto [row, swaps, factor] = elimination.step(i);
    const Real next = b[(i + 1) * k];
    const Real kept = swaps ? next : carried;
    carried = (swaps ? carried : next) - factor * kept;
    scratch[i * scratch_step] = {row, kept};
  }
  if (column == 0 && elimination.is_singular()) batch.report_singular(system);

  Real near = carried / elimination.last_pivot();
  Real far = 0;
  x[last * k] = static_cast<T>(near);
  for (std::int64_t i = last - 1; i >= 0; --i) {
    const auto [row, right_side] = scratch[i * scratch_step];
    const Real unknown = (right_side - row.second * far - row.first * near) / row.pivot;
    x[i * k] = static_cast<T>(unknown);
    far = near;
    near = unknown;
  }
}

}  // namespace voxlace::portable
