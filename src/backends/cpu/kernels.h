#pragma once

#include "backends/backend.h"

namespace voxlace::cpu {

const DeviceKernels& device_kernels();
const SetKernels& set_kernels();
const RelationKernels& relation_kernels();
const TridiagonalKernels& tridiagonal_kernels();
const ConvolutionKernels& convolution_kernels();
const NeighborKernels& neighbor_kernels();
const RowwiseKernels& rowwise_kernels();
const SparseKernels& sparse_kernels();

}  // namespace voxlace::cpu
