#pragma once

#include "voxlace/layers.h"

// Batch norm as a network trains it, with a ReLU after it if that is asked for. Per-channel arrays
// are (C,), and have the features' type or, beside half features, float32.

namespace voxlace {

/// Packed arrays that are updated in place. Each may be left out.
struct RunningStatistics {
  /// These move by `momentum` towards the batch's mean and unbiased variance, if it has two rows.
  Array mean{};
  Array var{};
  /// One int64, which grows by one.
  Array batches{};
  double momentum = 0.1;
};

struct NormTraining {
  Array weight{};
  Array bias{};
  double eps = 1e-5;
  bool relu = false;
  /// Only these rows count. The others give zeros, whatever they hold.
  Array active_rows{};
};

struct TrainedNorm {
  Array out;
  /// (C, 4): each channel's mean, scale, shift and 1 / sqrt(variance + eps).
  Array factors;
};

/// `batch_norm` with the batch's own statistics.
[[nodiscard]] TrainedNorm train_batch_norm(const Context& ctx, const Array& feats,
                                           const NormTraining& norm = {},
                                           const RunningStatistics& running = {});

/// The same `out` again, from the arguments of that call and its `factors`.
[[nodiscard]] Array repeat_batch_norm(const Context& ctx, const Array& feats,
                                      const NormTraining& norm, const Array& factors);

/// Those of a weight or a bias that was left out are left out.
struct NormGrads {
  Array feats;
  Array weight;
  Array bias;
};

/// The gradients of that call, from its arguments, its `factors` and the gradient of its `out`.
[[nodiscard]] NormGrads batch_norm_grads(const Context& ctx, const Array& feats,
                                         const NormTraining& norm, const Array& factors,
                                         const Array& grad);

}  // namespace voxlace
