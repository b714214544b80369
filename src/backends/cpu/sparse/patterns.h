#pragma once

#include "backends/sparse_kernels.h"

namespace voxlace::cpu {

const PatternKernels& pattern_kernels();

}  // namespace voxlace::cpu
