#pragma once

#include "backends/tridiagonal_kernels.h"

namespace voxlace::cuda {

/// Solves as `TridiagonalKernels` does, but leaves alone the systems that may be singular. Returns
/// int32 (B, k) with a one for each of their columns. B times k, and m, must be below 2^30.
[[nodiscard]] Array solve_in_parts(const Context& ctx, const TridiagonalSystems& systems,
                                   const Array& b, const Array& x);

}  // namespace voxlace::cuda
