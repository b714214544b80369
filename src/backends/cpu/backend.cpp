#include "backends/cpu/kernels.h"
#include "backends/host/executor.h"
#include "backends/host/sweeps.h"
#include "backends/portable/faults.h"
#include "backends/portable/normalization.h"

namespace voxlace::cpu {

const Backend& backend() {
  static const portable::FaultHandling<host::Executor<false>> faults;
  static const portable::Normalization<host::Executor<false>> normalization;
  static const portable::NormTrainer<host::Sweeps<false>> norm_training;
  static const Backend all{
      device_kernels(),      array_kernels(),     cell_kernels(),        faults,
      set_kernels(),         relation_kernels(),  convolution_kernels(), neighbor_kernels(),
      tridiagonal_kernels(), vector_kernels(),    tap_kernels(),         pooling_kernels(),
      normalization,         selection_kernels(), rowwise_kernels(),     norm_training,
      sparse_kernels()};
  return all;
}

}  // namespace voxlace::cpu
