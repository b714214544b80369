#pragma once

#include "backends/backend.h"

namespace voxlace::cpu {

// As in `ConvolutionKernels`.

void forward(const Context& ctx, const KernelRelation& relation, const Array& feats,
             const PackedWeight& weight, const Epilogue& epilogue, const Array& out);

void weight_grad(const Context& ctx, const KernelRelation& relation, const Array& feats,
                 const Array& grad, const Array& out);

/// False where the processor multiplies that type two channels at a time, which could straddle
/// groups.
[[nodiscard]] bool takes_groups_together(DType dtype);

/// A grouped convolution in one visit to the rows. `weight` is (K, C_in / groups, C_out). It and
/// `bias` have any strides, and no array is empty.
void forward_groups(const Context& ctx, const KernelRelation& relation, const Array& feats,
                    const Array& weight, const Array& bias, std::int64_t groups, const Array& out);

}  // namespace voxlace::cpu
