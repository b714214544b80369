#pragma once

#include "backends/backend.h"

namespace voxlace::cuda {

/// `DeviceKernels::record`, as a CUDA graph.
[[nodiscard]] DeviceKernels::Work record_graph(Device device,
                                               const std::shared_ptr<Allocator>& memory,
                                               const DeviceKernels::Work& work);

}  // namespace voxlace::cuda
