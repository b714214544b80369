#include "backends/cpu/kernels.h"
#include "backends/host/executor.h"
#include "backends/host/sweeps.h"
#include "backends/portable/arrays.h"
#include "backends/portable/cells.h"
#include "backends/portable/faults.h"
#include "backends/portable/normalization.h"
#include "backends/portable/pooling.h"
#include "backends/portable/selection.h"
#include "backends/portable/vectors.h"

namespace voxlace::cpu {

const Backend& backend() {
  static const portable::Arrays<host::Executor<false>> arrays;
  static const portable::Cells<host::Executor<false>> cells;
  static const portable::FaultHandling<host::Executor<false>> faults;
  static const portable::Vectors<host::Executor<false>> vectors;
  static const portable::Pooling<host::Executor<false>> pooling;
  static const portable::Normalization<host::Executor<false>> normalization;
  static const portable::Selections<host::Executor<false>> selection;
  static const portable::NormTrainer<host::Sweeps<false>> norm_training;
  static const Backend all{device_kernels(),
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
                           rowwise_kernels(),
                           norm_training,
                           sparse_kernels()};
  return all;
}

}  // namespace voxlace::cpu
