#include "backends/cpu/kernels.h"

#include "backends/cpu/sparse/patterns.h"
#include "backends/cpu/sparse/products.h"
#include "backends/cpu/sparse/values.h"
#include "backends/host/sparse_rows.h"

namespace voxlace::cpu {

const SparseKernels& sparse_kernels() {
  static const host::SparseRows<false> rows;
  static const SparseKernels all{pattern_kernels(), entry_kernels(), rows, product_kernels()};
  return all;
}

}  // namespace voxlace::cpu
