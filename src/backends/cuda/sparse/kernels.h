#pragma once

#include "backends/sparse_kernels.h"

namespace voxlace::cuda {

const ProductKernels& product_kernels();
const SparseRowKernels& sparse_row_kernels();

}  // namespace voxlace::cuda
