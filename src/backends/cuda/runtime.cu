#include <mutex>
#include <vector>

#include "backends/cuda/runtime.cuh"

namespace voxlace {

int cuda_device_count() noexcept {
  static const int count = [] {
    int found = 0;
    if (cudaGetDeviceCount(&found) == cudaSuccess) return found;
    cudaGetLastError();
    return 0;
  }();
  return count;
}

namespace cuda {
namespace {

// The runtime reports a kernel's launch bound, which thereby tells which variant it has loaded.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr int kProbeBound = 128;
#else
constexpr int kProbeBound = 64;
#endif
__global__ void __launch_bounds__(kProbeBound) probe() {}

GpuInfo inspect(Device device) {
  const DeviceScope scope(device);
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, device.index));
  cudaFuncAttributes code{};
  if (cudaFuncGetAttributes(&code, probe) != cudaSuccess) {
    fail<DeviceError>("cuda", "this build has no code for ", properties.name, " (sm_",
                      properties.major, properties.minor,
                      "): ", cudaGetErrorString(cudaGetLastError()));
  }
  return {properties.name, properties.multiProcessorCount, code.maxThreadsPerBlock == 128,
          code.ptxVersion >= 90, code.ptxVersion >= 90};
}

}  // namespace

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  if (status == cudaErrorMemoryAllocation)
    fail<OutOfMemoryError>("cuda", "the GPU is out of memory");
  fail<DeviceError>("cuda", cudaGetErrorString(status));
}

const GpuInfo& gpu_info(Device device) {
  struct Entry {
    std::once_flag once;
    GpuInfo info;
  };
  static std::vector<Entry> entries(static_cast<std::size_t>(cuda_device_count()));
  Entry& entry = entries.at(static_cast<std::size_t>(device.index));
  std::call_once(entry.once, [&] { entry.info = inspect(device); });
  return entry.info;
}

DeviceScope::DeviceScope(Device device) {
  check(cudaGetDevice(&previous_));
  switched_ = previous_ != device.index;
  if (switched_) check(cudaSetDevice(device.index));
}

DeviceScope::~DeviceScope() {
  if (switched_) cudaSetDevice(previous_);
}

void launch(const Context& ctx, const void* kernel, const Grid& grid, const void* argument,
            std::atomic<std::uint64_t>& prepared_devices) {
  if (grid.blocks.x == 0) return;
  const DeviceScope scope(ctx.device());
  const std::uint64_t device_bit =
      ctx.device().index < 64 ? std::uint64_t{1} << ctx.device().index : 0;
  if (grid.shared_bytes > 0 && (prepared_devices & device_bit) == 0) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               static_cast<int>(grid.shared_bytes)));
    prepared_devices |= device_bit;
  }
  cudaLaunchAttribute attribute{};
  if (grid.is_cooperative) {
    attribute.id = cudaLaunchAttributeCooperative;
    attribute.val.cooperative = 1;
  } else if (gpu_info(ctx.device()).has_early_launch) {
    attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attribute.val.programmaticStreamSerializationAllowed = 1;
  }
  const cudaLaunchConfig_t config{
      grid.blocks,    grid.threads, grid.shared_bytes,
      stream_of(ctx), &attribute,   attribute.id == cudaLaunchAttributeIgnore ? 0U : 1U};
  void* arguments[] = {const_cast<void*>(argument)};
  check(cudaLaunchKernelExC(&config, kernel, arguments));
}

}  // namespace cuda
}  // namespace voxlace
