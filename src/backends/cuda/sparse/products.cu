#include "backends/cuda/executor.cuh"
#include "backends/cuda/sparse/kernels.h"
#include "backends/portable/sparse/products.h"

namespace voxlace::cuda {

const ProductKernels& product_kernels() {
  static const portable::Products<Executor> kernels;
  return kernels;
}

}  // namespace voxlace::cuda
