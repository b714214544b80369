#include "backends/edge_parts.h"

namespace voxlace {

int cuda_device_count() noexcept { return 0; }

namespace cuda {
namespace {

[[noreturn]] void refuse() { fail<DeviceError>("device", "this build has no CUDA back end"); }

}  // namespace

const Backend& backend() { refuse(); }

const EdgePartKernels& edge_part_kernels() { refuse(); }

}  // namespace cuda

}  // namespace voxlace
