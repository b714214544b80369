#include "backends/host/sparse_rows.h"
#include "backends/portable/sparse/patterns.h"
#include "backends/portable/sparse/products.h"
#include "backends/portable/sparse/values.h"
#include "backends/reference/kernels.h"

namespace voxlace::reference {

const SparseKernels& sparse_kernels() {
  static const portable::Patterns<host::Executor<true>> patterns;
  static const portable::EntryValues<host::Executor<true>> entries;
  static const host::SparseRows<true> rows;
  static const portable::Products<host::Executor<true>> products;
  static const SparseKernels all{patterns, entries, rows, products};
  return all;
}

}  // namespace voxlace::reference
