#pragma once

#include "backends/backend.h"

namespace voxlace {

/// A batch of systems, float32 or float64; none is empty.
struct TridiagonalSystems {
  /// (B, m), packed but for the batch axis, whose stride is 0 where the systems share a diagonal.
  /// `lower[:, 0]` and `upper[:, m - 1]` may hold anything.
  Array lower;
  Array diagonal;
  Array upper;
  /// Solves with the transposed matrices.
  bool is_transposed = false;
};

struct TridiagonalKernels : Kernels {
  /// `b` and `x` are (B, m, k), and may be the same array. A singular system gets NaN throughout
  /// and, if `singular`, int32 (B,) of zeros, is defined, a one there.
  virtual void solve(const Context& ctx, const TridiagonalSystems& systems, const Array& b,
                     const Array& x, const Array& singular) const = 0;
};

}  // namespace voxlace
