#pragma once

#include <bit>
#include <tuple>

#include "backends/cuda/ptx.cuh"
#include "backends/cuda/runtime.cuh"

// Reading values of any type, from memory and from other lanes.

namespace voxlace::cuda {

/// Integers of the size of `T`, as one built-in type where there is one.
template <class T>
using BitsOf = std::tuple_element_t<std::countr_zero(sizeof(T) / 2),
                                    std::tuple<unsigned short, unsigned, uint2, uint4, Words<8>>>;

/// `*address`, which must be aligned to its size, or else `absent`. It compiles to one predicated
/// load, so that several can be in flight.
template <class T>
__device__ T load_if(const T* address, bool is_present, T absent) {
  auto bits = same_bits<BitsOf<T>>(absent);
  __builtin_assume(__isGlobal(address));
  if (is_present) bits = *reinterpret_cast<const BitsOf<T>*>(address);
  return same_bits<T>(bits);
}

/// The same for a value that is not read again, and so should push no other out of the caches.
template <class T>
__device__ T load_once(const T* address, bool is_present, T absent) {
  auto bits = same_bits<BitsOf<T>>(absent);
  if (is_present) bits = __ldcs(reinterpret_cast<const BitsOf<T>*>(address));
  return same_bits<T>(bits);
}

/// Another lane's `value`, of any type, among `width` adjacent lanes. The whole warp calls it.
template <class T>
__device__ T from_lane(T value, int lane, int width = kWarp) {
  struct Bits {
    std::uint32_t at[sizeof(T) / 4];
  };
  auto bits = same_bits<Bits>(value);
#pragma unroll
  for (std::uint32_t& word : bits.at) word = __shfl_sync(kAllLanes, word, lane, width);
  return same_bits<T>(bits);
}

/// The sum over `width` adjacent lanes, in each of them. The whole warp calls it.
template <class Sum>
__device__ Sum sum_of_lanes(Sum value, int width) {
  for (int step = width / 2; step > 0; step /= 2)
    value += from_lane(value, static_cast<int>(threadIdx.x) ^ step);
  return value;
}

/// The sum over this lane and those before it. The whole warp calls it.
__device__ inline int sum_up_to_lane(int value) {
#pragma unroll
  for (int lanes = 1; lanes < kWarp; lanes *= 2) {
    const int below = __shfl_up_sync(kAllLanes, value, lanes);
    if (threadIdx.x % kWarp >= lanes) value += below;
  }
  return value;
}

}  // namespace voxlace::cuda
