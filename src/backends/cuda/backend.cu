#include "backends/cuda/executor.cuh"
#include "backends/cuda/kernels.h"
#include "backends/portable/arrays.h"
#include "backends/portable/cells.h"
#include "backends/portable/normalization.h"
#include "backends/portable/pooling.h"
#include "backends/portable/rowwise.h"
#include "backends/portable/selection.h"
#include "backends/portable/vectors.h"

namespace voxlace::cuda {

const Backend& backend() {
  static const portable::Arrays<Executor> arrays;
  static const portable::Cells<Executor> cells;
  static const portable::Vectors<Executor> vectors;
  static const portable::Pooling<Executor> pooling;
  static const portable::Normalization<Executor> normalization;
  static const portable::Selections<Executor> selection;
  static const portable::Rowwise<Executor> rowwise;
  static const Backend all{device_kernels(),
                           arrays,
                           cells,
                           set_kernels(),
                           relation_kernels(),
                           convolution_kernels(),
                           neighbor_kernels(),
                           tridiagonal_kernels(),
                           vectors,
                           tap_kernels(),
                           pooling,
                           normalization,
                           selection,
                           rowwise,
                           sparse_kernels()};
  return all;
}

}  // namespace voxlace::cuda
