#pragma once

#include "backends/cpu/microkernels.h"

// After a ReLU about half of a layer's inputs are zero. Taking one row at a time, their products
// can be left out, at the price of a load for each multiplication, where a register tile shares one
// among six. A sum is then the same chain less its zeros, so with finite weights it has the same
// bits, and no result depends on which kernel ran.

namespace voxlace::cpu {

/// The rows of a layer's input, of one value to a word.
template <class Real>
struct InputRows {
  /// (any, depth)
  const Real* values;
  std::int64_t depth;
  /// The `count` rows that are not padding.
  const std::int32_t* rows;
  std::int64_t count;
};

/// Puts multiplications that skip zeros in place of those of `kernels`, if a sample of `input` says
/// that they are faster. They need contiguous rows, and a `fetch_ahead` of at least two.
template <class Real>
void skip_zeros_if_faster(Microkernels<Real>& kernels, const InputRows<Real>& input,
                          std::int64_t width);

}  // namespace voxlace::cpu
