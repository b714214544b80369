#pragma once

#include <cuda.h>

#include <array>
#include <cstdint>

#include "backends/cuda/barrier.cuh"
#include "voxlace/device.h"

namespace voxlace::cuda {

/// Lets one thread of a Hopper GPU copy a box of a three-dimensional array to shared memory, as
/// `swizzled` lines. What lies outside the array reads as zeros. A kernel must take it in a
/// `__grid_constant__` argument.
class TensorMap {
 public:
  /// Axes are given from the one whose values are adjacent. The address and the steps are multiples
  /// of 16 bytes, and a box is 32, 64 or 128 bytes wide.
  struct Source {
    const void* first;
    unsigned value_bytes;
    std::array<std::uint64_t, 3> extents;
    std::array<std::uint64_t, 2> step_bytes;
  };

  TensorMap() = default;
  TensorMap(Device device, const Source& source, unsigned box_width, unsigned box_lines);

  __device__ void prefetch() const {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map_) : "memory");
  }

  /// Starts to copy the box at `corner`, and makes the current phase of `filled` wait for it. This
  /// thread must not have arrived there yet.
  __device__ void copy_box(std::uint32_t target, const int3& corner, const Barrier& filled) const {
    asm volatile(
        "mbarrier.expect_tx.shared::cta.b64 [%5], %6;\n"
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%2, %3, %4}], [%5];" ::"r"(target),
        "l"(&map_), "r"(corner.x), "r"(corner.y), "r"(corner.z), "r"(filled.address),
        "r"(box_bytes_)
        : "memory");
  }

 private:
  CUtensorMap map_;
  unsigned box_bytes_;
};

}  // namespace voxlace::cuda
