#pragma once

#include "backends/backend.h"

namespace voxlace::cuda {

const DeviceKernels& device_kernels();
const SetKernels& set_kernels();
const RelationKernels& relation_kernels();
const TridiagonalKernels& tridiagonal_kernels();
const ConvolutionKernels& convolution_kernels();
const NeighborKernels& neighbor_kernels();
const NormTrainingKernels& norm_training_kernels();
const SparseKernels& sparse_kernels();

}  // namespace voxlace::cuda
