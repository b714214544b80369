#include "backends/array_math.h"
#include "backends/edge_parts.h"

namespace voxlace {

int cuda_device_count() noexcept { return 0; }

bool cuda_is_available() noexcept { return false; }

std::string why_cuda_is_unusable(int /*index*/) { return "this build has no CUDA back end"; }

namespace cuda {
namespace {

[[noreturn]] void refuse() { fail<DeviceError>("device", why_cuda_is_unusable()); }

}  // namespace

const Backend& backend() { refuse(); }

const EdgePartKernels& edge_part_kernels() { refuse(); }

const ArrayMathKernels& array_math_kernels() { refuse(); }

}  // namespace cuda

}  // namespace voxlace
