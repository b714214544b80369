#include "backends/cuda/batch_norm.cuh"

#include "backends/cuda/sweeps.cuh"
#include "backends/portable/given_statistics.h"

namespace voxlace::cuda {

void apply_statistics(const Context& ctx, const Array& feats, const Norm& norm, const Array& out) {
  if (out.size() == 0) return;
  const Norm readable = portable::in_types_of(ctx, norm, feats.dtype());
  visit_float(feats.dtype(), [&]<class T>() {
    const portable::SweptRows<T> rows{
        feats.data<T>(), nullptr, out.data<T>(), {nullptr, feats.rows()}, feats.cols()};
    Sweeps::map(ctx, rows, portable::GivenStatistics<T>(readable));
  });
}

const NormTrainingKernels& norm_training_kernels() {
  static const portable::NormTrainer<Sweeps> kernels;
  return kernels;
}

}  // namespace voxlace::cuda
