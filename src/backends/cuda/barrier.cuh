#pragma once

#include "backends/cuda/ptx.cuh"

namespace voxlace::cuda {

#if __CUDA_ARCH__ >= 900
#define VOXLACE_WAIT "try_wait"
#else
#define VOXLACE_WAIT "test_wait"
#endif

/// Counts arrivals, and the bytes of copied boxes, in phases that are even and odd in turn.
struct Barrier {
  using State = std::uint64_t;

  /// Of its state, in shared memory.
  std::uint32_t address;

  __device__ Barrier at(int index) const { return {address + index * unsigned{sizeof(State)}}; }

  __device__ void init(int arrivals) const {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
#if __CUDA_ARCH__ >= 900
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
  }

  __device__ void arrive() const {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address) : "memory");
  }

  /// Arrives once this thread's `copy_async` calls so far have landed.
  __device__ void arrive_after_copies() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(address) : "memory");
  }

  /// Waits for the end of a phase. On a new barrier, an odd one has just ended.
  __device__ void await(int parity) const {
    asm volatile(
        "{ .reg .pred done;\n"
        "again: mbarrier." VOXLACE_WAIT
        ".parity.shared.b64 done, [%0], %1;\n"
        "@!done bra again; }" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

#undef VOXLACE_WAIT

}  // namespace voxlace::cuda
