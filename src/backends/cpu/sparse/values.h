#pragma once

#include "backends/sparse_kernels.h"

namespace voxlace::cpu {

const EntryKernels& entry_kernels();

}  // namespace voxlace::cpu
