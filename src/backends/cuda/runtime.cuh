#pragma once

#include <cuda_runtime.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "voxlace/context.h"

struct CUctx_st;

namespace voxlace::cuda {

inline constexpr int kWarp = 32;
inline constexpr unsigned kAllLanes = 0xffffffffU;
/// What a block may use on every GPU.
inline constexpr int kLeastSharedBytes = 99 << 10;

/// Throws DeviceError or OutOfMemoryError, and clears the error.
void check(cudaError_t status);

/// The library does not link the driver, so that it loads where there is none.
template <class Function>
Function* driver_function(const char* name) {
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault));
  return reinterpret_cast<Function*>(function);
}

struct GpuInfo {
  std::string name;
  int multiprocessors;
  /// Whether this build's code for it has Hopper's warpgroup products.
  bool has_wgmma;
  /// Whether a kernel can be launched while the one before it still runs.
  bool has_early_launch;
  /// Whether blocks can be grouped to read each other's shared memory.
  bool has_clusters;
  /// Whether three TF32 products take less time than one on the FMA units.
  bool has_fast_tf32;
};

[[nodiscard]] const GpuInfo& gpu_info(Device device);

inline cudaStream_t stream_of(const Context& ctx) {
  return static_cast<cudaStream_t>(ctx.stream());
}

/// Makes a device current for a scope.
class DeviceScope {
 public:
  explicit DeviceScope(Device device);
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  CUctx_st* previous_ = nullptr;
  bool switched_ = false;
};

/// Runs `release` with the device current, unless that has failed or the process is ending.
template <class Release>
void release_on(Device device, const Release& release) noexcept {
  try {
    const DeviceScope scope(device);
    release();
  } catch (const Error&) {
  }
}

struct Grid {
  dim3 blocks;
  dim3 threads;
  /// The same in every launch of a kernel.
  std::size_t shared_bytes = 0;
  /// All blocks run at once, and may wait for each other.
  bool is_cooperative = false;
};

void launch(const Context& ctx, const void* kernel, const Grid& grid, const void* argument,
            std::atomic<std::uint64_t>& prepared_devices);

/// Queues a kernel of one argument, which must call `await_earlier_kernels` before it touches
/// memory.
template <auto Kernel, class Argument>
void launch(const Context& ctx, const Grid& grid, const Argument& argument) {
  static std::atomic<std::uint64_t> prepared_devices = 0;
  void (*const kernel)(Argument) = Kernel;
  launch(ctx, reinterpret_cast<const void*>(kernel), grid, &argument, prepared_devices);
}

int resident_blocks(Device device, const void* kernel, const Grid& grid);

/// How many of a kernel's blocks the GPU holds at once: none, if a cluster of them does not fit.
template <auto Kernel>
int resident_blocks(Device device, const Grid& grid) {
  static std::vector<std::atomic<int>> one_more(static_cast<std::size_t>(cuda_device_count()));
  std::atomic<int>& known = one_more[device.index];
  if (known == 0) known = 1 + resident_blocks(device, reinterpret_cast<const void*>(Kernel), grid);
  return known - 1;
}

inline unsigned blocks_for(std::int64_t items, std::int64_t per_block) {
  return static_cast<unsigned>((items + per_block - 1) / per_block);
}

}  // namespace voxlace::cuda
