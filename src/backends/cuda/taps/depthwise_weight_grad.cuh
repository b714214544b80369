#pragma once

#include "voxlace/relation.h"

namespace voxlace::cuda {

void depthwise_weight_grad(const Context& ctx, const KernelRelation& relation, const Array& feats,
                           const Array& grad, const Array& out);

}  // namespace voxlace::cuda
