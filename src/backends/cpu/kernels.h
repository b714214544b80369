#pragma once

#include "backends/backend.h"

namespace voxlace::cpu {

const DeviceKernels& device_kernels();
const ArrayKernels& array_kernels();
const CellKernels& cell_kernels();
const SetKernels& set_kernels();
const RelationKernels& relation_kernels();
const TridiagonalKernels& tridiagonal_kernels();
const ConvolutionKernels& convolution_kernels();
const NeighborKernels& neighbor_kernels();
const PoolingKernels& pooling_kernels();
const SelectionKernels& selection_kernels();
const RowwiseKernels& rowwise_kernels();
const SparseKernels& sparse_kernels();
const VectorKernels& vector_kernels();

}  // namespace voxlace::cpu
