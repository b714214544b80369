#pragma once

#include "backends/cpu/microkernels.h"

// The bfloat16 multipliers of x86 processors, of which Highway knows nothing.

namespace voxlace::cpu {

/// Whether vector registers can multiply pairs of bfloat16.
[[nodiscard]] bool has_avx512_bf16();

/// Puts Intel's matrix unit in place of the multiplications of `kernels`, if it can be used.
bool use_amx(Microkernels<float>& kernels);

}  // namespace voxlace::cpu
