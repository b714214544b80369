#include "backends/cpu/kernels.h"

#include "backends/cpu/sparse/products.h"
#include "backends/host/sparse_rows.h"
#include "backends/portable/sparse/patterns.h"
#include "backends/portable/sparse/values.h"

namespace voxlace::cpu {

const SparseKernels& sparse_kernels() {
  static const portable::Patterns<host::Executor<false>> patterns;
  static const portable::EntryValues<host::Executor<false>> entries;
  static const host::SparseRows<false> rows;
  static const SparseKernels all{patterns, entries, rows, product_kernels()};
  return all;
}

}  // namespace voxlace::cpu
