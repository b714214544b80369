#pragma once

#include "backends/backend.h"

namespace voxlace::cpu {

// As in `ConvolutionKernels`.

void forward(const Context& ctx, const KernelRelation& relation, const Array& feats,
             const PackedWeight& weight, const Epilogue& epilogue, const Array& out);

void weight_grad(const Context& ctx, const KernelRelation& relation, const Array& feats,
                 const Array& grad, const Array& out);

}  // namespace voxlace::cpu
