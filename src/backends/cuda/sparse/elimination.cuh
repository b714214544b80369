#pragma once

#include <limits>

// Gaussian elimination with partial pivoting, with the unknowns taken in an order that allows
// parallel work.
//
// A run of rows shares only four unknowns with the others: the two at its left cut, one on each
// side, and the two at its right cut. Eliminating the rest leaves two equations: a Span. Two
// adjacent spans give one by eliminating the cut between them, and so on up a tree. Every pivot is
// the largest in its whole column, so nothing is assumed about the matrix.

namespace voxlace::cuda {

/// The unknowns on both sides of a place between two rows.
template <class T>
struct Cut {
  T before;
  T after;
};

template <class T, int Unknowns>
struct Equation {
  T factors[Unknowns];
  T rhs;
  /// The summed magnitudes of the rows that went into it, which bound its rounding errors.
  T weight;
};

/// The factors are for the left cut, then the right one.
template <class T>
struct Span {
  Equation<T, 4> equations[2];
};

/// An eliminated unknown is `constant` less the sum of `factors` times four others.
template <class T>
struct Rule {
  T factors[4];
  T constant;

  __device__ T operator()(Cut<T> left, Cut<T> right) const {
    T value = fma(-factors[0], left.before, constant);
    value = fma(-factors[1], left.after, value);
    value = fma(-factors[3], right.after, value);
    return fma(-factors[2], right.before, value);
  }
};

/// Eliminates, and notes whether any pivot was too small to tell from zero.
template <class T>
struct Eliminator {
  /// As a share of the pivot's weight. With zero, only a pivot that has no reciprocal is too small.
  T tolerance;
  bool has_doubt = false;

  /// Takes unknown `Pivot` out of the equations after that one, which first becomes the equation
  /// where it is largest, and is then divided by it.
  template <int Pivot, int Count, int Unknowns>
  __device__ void eliminate(Equation<T, Unknowns> (&equations)[Count]) {
    Equation<T, Unknowns>& top = equations[Pivot];
#pragma unroll
    for (int i = Pivot + 1; i < Count; ++i) {
      const bool is_larger = fabs(equations[i].factors[Pivot]) > fabs(top.factors[Pivot]);
      const auto order = [&](T& upper, T& lower) {
        const T was_upper = upper;
        upper = is_larger ? lower : upper;
        lower = is_larger ? was_upper : lower;
      };
#pragma unroll
      for (int j = Pivot; j < Unknowns; ++j) order(top.factors[j], equations[i].factors[j]);
      order(top.rhs, equations[i].rhs);
      order(top.weight, equations[i].weight);
    }
    const T size = fabs(top.factors[Pivot]);
    has_doubt |= !(size > fma(tolerance, top.weight, kLeast) && size < 1 / kLeast);
    const T reciprocal = 1 / top.factors[Pivot];
#pragma unroll
    for (int i = Pivot + 1; i < Count; ++i) {
      Equation<T, Unknowns>& lower = equations[i];
      const T multiple = lower.factors[Pivot] * reciprocal;
#pragma unroll
      for (int j = Pivot + 1; j < Unknowns; ++j)
        lower.factors[j] = fma(-multiple, top.factors[j], lower.factors[j]);
      lower.rhs = fma(-multiple, top.rhs, lower.rhs);
      lower.weight = fma(fabs(multiple), top.weight, lower.weight);
    }
#pragma unroll
    for (int j = Pivot + 1; j < Unknowns; ++j) top.factors[j] *= reciprocal;
    top.rhs *= reciprocal;
  }

  /// Lengthens a span by one row. Returns the rule for the unknown that this takes inside, in terms
  /// of the longer span's cuts.
  __device__ Rule<T> extend(Span<T>& span, const Equation<T, 3>& row) {
    Equation<T, 5> all[3];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const auto& [f, rhs, weight] = span.equations[i];
      all[i] = {{f[2], f[0], f[1], f[3], 0}, rhs, weight};
    }
    all[2] = {{row.factors[0], 0, 0, row.factors[1], row.factors[2]}, row.rhs, row.weight};
    eliminate<0>(all);
    span = {{last_four(all[1]), last_four(all[2])}};
    return rule_of(all[0]);
  }

  /// Joins two spans. `rules` give the cut between them in terms of the result's cuts.
  __device__ Span<T> join(const Span<T>& left, const Span<T>& right, Rule<T> (&rules)[2]) {
    Equation<T, 6> all[4];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const auto& [l, left_rhs, left_weight] = left.equations[i];
      const auto& [r, right_rhs, right_weight] = right.equations[i];
      all[i] = {{l[2], l[3], l[0], l[1], 0, 0}, left_rhs, left_weight};
      all[2 + i] = {{r[0], r[1], 0, 0, r[2], r[3]}, right_rhs, right_weight};
    }
    eliminate<0>(all);
    eliminate<1>(all);
#pragma unroll
    for (int j = 2; j < 6; ++j)
      all[0].factors[j] = fma(-all[0].factors[1], all[1].factors[j], all[0].factors[j]);
    all[0].rhs = fma(-all[0].factors[1], all[1].rhs, all[0].rhs);
    rules[0] = rule_of(all[0]);
    rules[1] = rule_of(all[1]);
    return {{last_four(all[2]), last_four(all[3])}};
  }

  /// The cuts of a span that is a whole system, and so has nothing beyond them.
  __device__ void solve(const Span<T>& span, Cut<T>& left, Cut<T>& right) {
    Equation<T, 2> all[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const auto& [f, rhs, weight] = span.equations[i];
      all[i] = {{f[1], f[2]}, rhs, weight};
    }
    eliminate<0>(all);
    eliminate<1>(all);
    left = {0, fma(-all[0].factors[1], all[1].rhs, all[0].rhs)};
    right = {all[1].rhs, 0};
  }

  /// `span`, marked so that whoever eliminates it has any doubt that this one has.
  __device__ Span<T> with_doubt(Span<T> span) const {
    if (has_doubt) span.equations[0].weight = NAN;
    return span;
  }

 private:
  static constexpr T kLeast = std::numeric_limits<T>::min();

  template <int Unknowns>
  __device__ static Equation<T, 4> last_four(const Equation<T, Unknowns>& equation) {
    const T* f = equation.factors + Unknowns - 4;
    return {{f[0], f[1], f[2], f[3]}, equation.rhs, equation.weight};
  }

  template <int Unknowns>
  __device__ static Rule<T> rule_of(const Equation<T, Unknowns>& equation) {
    const T* f = equation.factors + Unknowns - 4;
    return {{f[0], f[1], f[2], f[3]}, equation.rhs};
  }
};

}  // namespace voxlace::cuda
