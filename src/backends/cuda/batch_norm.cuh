#pragma once

#include "voxlace/layers.h"

namespace voxlace::cuda {

/// Batch norm with the mean and variance given, in one launch.
void apply_statistics(const Context& ctx, const Array& feats, const Norm& norm, const Array& out);

}  // namespace voxlace::cuda
