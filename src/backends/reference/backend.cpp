#include "backends/cpu/kernels.h"
#include "backends/host/executor.h"
#include "backends/host/sweeps.h"
#include "backends/portable/arrays.h"
#include "backends/portable/cells.h"
#include "backends/portable/faults.h"
#include "backends/portable/normalization.h"
#include "backends/portable/pooling.h"
#include "backends/portable/rowwise.h"
#include "backends/portable/selection.h"
#include "backends/portable/vectors.h"
#include "backends/reference/kernels.h"

namespace voxlace::reference {

const Backend& backend() {
  static const portable::Arrays<host::Executor<true>> arrays;
  static const portable::Cells<host::Executor<true>> cells;
  static const portable::FaultHandling<host::Executor<true>> faults;
  static const portable::Vectors<host::Executor<true>> vectors;
  static const portable::Pooling<host::Executor<true>> pooling;
  static const portable::Normalization<host::Executor<true>> normalization;
  static const portable::Selections<host::Executor<true>> selection;
  static const portable::Rowwise<host::Executor<true>> rowwise;
  static const portable::NormTrainer<host::Sweeps<true>> norm_training;
  static const Backend all{cpu::device_kernels(),
                           arrays,
                           cells,
                           faults,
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
                           norm_training,
                           sparse_kernels()};
  return all;
}

}  // namespace voxlace::reference
