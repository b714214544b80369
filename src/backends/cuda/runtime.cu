#include <cuda.h>

#include <algorithm>
#include <mutex>
#include <vector>

#include "backends/cuda/runtime.cuh"
#include "core/fork.h"

namespace voxlace {
namespace {

struct Census {
  int count = 0;
  cudaError_t status = cudaSuccess;
};

const Census& census() {
  static const Census taken = [] {
    const ForkGuard guard;
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    cudaGetLastError();
    return Census{status == cudaSuccess ? count : 0, status};
  }();
  return taken;
}

std::string version_text(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

}  // namespace

int cuda_device_count() noexcept { return census().count; }

// Loading a kernel would be the sure test, but it makes a context, in every process that asks.
bool cuda_is_available() noexcept {
  int major = 0;
  int minor = 0;
  return cuda_device_count() > 0 &&
         cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0) == cudaSuccess &&
         cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, 0) == cudaSuccess &&
         100 * major + 10 * minor >= std::min({__CUDA_ARCH_LIST__});
}

std::string why_cuda_is_unusable(int index) {
  const auto& [count, status] = census();
  if (status != cudaSuccess) {
    int driver = 0;
    cudaDriverGetVersion(&driver);
    if (driver == 0) return "no NVIDIA driver was found";
    return "the driver, which is for CUDA " + version_text(driver) + " where this build has " +
           version_text(CUDART_VERSION) + ", reports: " + cudaGetErrorString(status);
  }
  if (index < 0 || index >= count) return "the driver counts " + std::to_string(count) + " GPUs";
  try {
    static_cast<void>(cuda::gpu_info(Device::cuda(index)));
  } catch (const Error& error) {
    return error.what();
  }
  return "";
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
  // Elsewhere TF32 has the FMA units' rate, or twice that.
  const bool is_for_data_centres = (properties.major == 8 && properties.minor == 0) ||
                                   properties.major == 9 || properties.major == 10;
  return {properties.name,       properties.multiProcessorCount, code.maxThreadsPerBlock == 128,
          code.ptxVersion >= 90, code.ptxVersion >= 90,          is_for_data_centres};
}

void allow_shared_memory(const void* kernel, const Grid& grid) {
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             static_cast<int>(grid.shared_bytes)));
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
  static const auto get_current = driver_function<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  int current = 0;
  check(cudaGetDevice(&current));
  get_current(&previous_);
  if (previous_ != nullptr && current == device.index) return;
  check(cudaSetDevice(device.index));
  // A thread without a context is on the first GPU already, as far as any library can tell.
  switched_ = previous_ != nullptr || device.index != 0;
}

// cudaSetDevice would make a context on the earlier GPU, where the thread may have had none.
DeviceScope::~DeviceScope() {
  if (!switched_) return;
  static const auto set_current = driver_function<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
  set_current(previous_);
}

int resident_blocks(Device device, const void* kernel, const Grid& grid) {
  const DeviceScope scope(device);
  if (grid.shared_bytes > 0) allow_shared_memory(kernel, grid);
  cudaFuncAttributes code{};
  check(cudaFuncGetAttributes(&code, kernel));
  int count = 0;
  if (code.requiredClusterWidth > 0) {
    const cudaLaunchConfig_t config{grid.blocks, grid.threads, grid.shared_bytes, {}, nullptr, 0};
    const cudaError_t status = cudaOccupancyMaxActiveClusters(&count, kernel, &config);
    if (status != cudaErrorInvalidClusterSize) check(status);
    cudaGetLastError();
    return count * code.requiredClusterWidth;
  }
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(
      &count, kernel, static_cast<int>(grid.threads.x * grid.threads.y), grid.shared_bytes));
  return count * gpu_info(device).multiprocessors;
}

void launch(const Context& ctx, const void* kernel, const Grid& grid, const void* argument,
            std::atomic<std::uint64_t>& prepared_devices) {
  if (grid.blocks.x == 0) return;
  const DeviceScope scope(ctx.device());
  const std::uint64_t device_bit =
      ctx.device().index < 64 ? std::uint64_t{1} << ctx.device().index : 0;
  if (grid.shared_bytes > 0 && (prepared_devices & device_bit) == 0) {
    allow_shared_memory(kernel, grid);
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
