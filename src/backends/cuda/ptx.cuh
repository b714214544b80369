#pragma once

#include <cstdint>
#include <type_traits>

#include "backends/portable/packs.h"
#include "voxlace/half.h"

// The instructions of sm_80 and later that C++ cannot name. Barriers are in barrier.cuh,
// and Hopper's products in wgmma.cuh.

namespace voxlace::cuda {

/// Waits until the kernels queued before this one are done. Then it lets the next be launched, so
/// that its start-up overlaps this one's work.
__device__ inline void await_earlier_kernels(bool let_next_start = true) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  if (let_next_start) asm volatile("griddepcontrol.launch_dependents;");
#endif
}

using portable::Pack;

template <int Count>
using Words = Pack<std::uint32_t, Count>;

__device__ inline std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

template <class T>
__device__ T load_shared(std::uint32_t address) {
  return *static_cast<const T*>(__cvta_shared_to_generic(address));
}

/// A value that all lanes share. The compiler then keeps it, where it would work it out anew.
__device__ inline unsigned uniform(unsigned value) { return __shfl_sync(0xffffffffU, value, 0); }

/// A tile of operands has lines of 128 bytes. To spread them over the banks, the 16-byte chunks of
/// a line are permuted by its number.
inline constexpr int kLineBytes = 128;
inline constexpr int kLineChunks = 8;

__device__ inline std::uint32_t swizzled(unsigned line, unsigned chunk) {
  return line * kLineBytes + (chunk ^ (line % kLineChunks)) * 16;
}

/// The same for an offset in bytes, in a tile whose lines may be of 32 or 64 bytes as well.
template <int LineBytes>
__device__ std::uint32_t swizzled(unsigned offset) {
  return offset ^ (offset / kLineChunks & (LineBytes - 16));
}

/// `first` plus `row` times `row_bytes`, in one instruction. `mad.wide` is often split in three.
__device__ inline const void* row_address(const void* first, unsigned row, unsigned row_bytes) {
  const void* address;
  asm("{ .reg .u32 low, high; mov.b64 {low, high}, %3;\n"
      "mad.lo.cc.u32 low, %1, %2, low; madc.hi.u32 high, %1, %2, high; mov.b64 %0, {low, high}; }"
      : "=l"(address)
      : "r"(row), "r"(row_bytes), "l"(first));
  return address;
}

/// Starts a copy from global to shared memory, or of zeros if `source` is not real. Only a whole
/// chunk can bypass the L1 cache.
template <int Bytes = 16>
__device__ void copy_async(std::uint32_t target, const void* source, bool is_real = true) {
#define VOXLACE_COPY(cache)                                                      \
  asm volatile(                                                                  \
      "{ .reg .pred zeros; setp.eq.s32 zeros, %2, 0;\n"                          \
      "cp.async." cache ".shared.global [%0], [%1], %3, zeros; }" ::"r"(target), \
      "l"(source), "r"(static_cast<int>(is_real)), "n"(Bytes)                    \
      : "memory")
  if constexpr (Bytes == 16) {
    VOXLACE_COPY("cg");
  } else {
    VOXLACE_COPY("ca");
  }
#undef VOXLACE_COPY
}

__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits until at most `Pending` of this thread's committed groups are still under way.
template <int Pending>
__device__ void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

/// Four matrices of 8 chunks, of which each lane gets a word. Lane i names chunk i % 8 of matrix
/// i / 8.
__device__ inline Words<4> load_matrices(std::uint32_t chunk) {
  Words<4> out;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(out.at[0]), "=r"(out.at[1]), "=r"(out.at[2]), "=r"(out.at[3])
               : "r"(chunk)
               : "memory");
  return out;
}

/// The same for 16-bit values, with each matrix transposed.
__device__ inline Words<4> load_transposed(std::uint32_t chunk) {
  Words<4> out;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(out.at[0]), "=r"(out.at[1]), "=r"(out.at[2]), "=r"(out.at[3])
               : "r"(chunk)
               : "memory");
  return out;
}

/// sums (16 x 8) += a (16 x D) @ b (D x 8), on the tensor cores, by one warp. D is 16, or 8 for
/// float, of which they read the upper 19 bits: that is TF32.
template <class T>
__device__ void mma(float (&sums)[4], const Words<4>& a, std::uint32_t b0, std::uint32_t b1) {
#define VOXLACE_MMA(depth, type)                                             \
  asm("mma.sync.aligned.m16n8k" #depth ".row.col.f32." type "." type         \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(b0), "r"(b1))
  if constexpr (std::is_same_v<T, Float16>) {
    VOXLACE_MMA(16, "f16");
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    VOXLACE_MMA(16, "bf16");
  } else {
    VOXLACE_MMA(8, "tf32");
  }
#undef VOXLACE_MMA
}

__device__ inline std::uint32_t nearest_tf32(std::uint32_t bits) {
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
  return bits;
}

/// Half types are rounded two at a time.
template <class T, class Sum, int Count>
__device__ Pack<T, Count> rounded_pack(const Sum (&sums)[Count]) {
  if constexpr (sizeof(T) == 2) {
    Words<Count / 2> pairs;
#pragma unroll
    for (int i = 0; i < Count; i += 2) {
      if constexpr (std::is_same_v<T, Float16>) {
        asm("cvt.rn.f16x2.f32 %0, %1, %2;"
            : "=r"(pairs.at[i / 2])
            : "f"(sums[i + 1]), "f"(sums[i]));
      } else {
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;"
            : "=r"(pairs.at[i / 2])
            : "f"(sums[i + 1]), "f"(sums[i]));
      }
    }
    return same_bits<Pack<T, Count>>(pairs);
  } else {
    Pack<T, Count> values;
#pragma unroll
    for (int i = 0; i < Count; ++i) values.at[i] = sums[i];
    return values;
  }
}

}  // namespace voxlace::cuda
