#pragma once

#include "backends/backend.h"
#include "voxlace/norm_training.h"

// The kernels behind norm_training.h. The rules of backend.h apply, and there is a channel.

namespace voxlace {

struct NormTrainingKernels : Kernels {
  virtual void forward(const Context& ctx, const Array& feats, const NormTraining& norm,
                       const RunningStatistics& running, const TrainedNorm& result) const = 0;
  virtual void repeat(const Context& ctx, const Array& feats, const NormTraining& norm,
                      const Array& factors, const Array& out) const = 0;
  virtual void backward(const Context& ctx, const Array& feats, const NormTraining& norm,
                        const Array& factors, const Array& grad, const NormGrads& result) const = 0;
};

}  // namespace voxlace
