#include "backends/cuda/executor.cuh"
#include "backends/cuda/kernels.h"
#include "backends/cuda/sparse/kernels.h"
#include "backends/portable/sparse/patterns.h"
#include "backends/portable/sparse/values.h"

namespace voxlace::cuda {

const SparseKernels& sparse_kernels() {
  static const portable::Patterns<Executor> patterns;
  static const portable::EntryValues<Executor> entries;
  static const SparseKernels all{patterns, entries, sparse_row_kernels(), product_kernels()};
  return all;
}

}  // namespace voxlace::cuda
