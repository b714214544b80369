#pragma once

#include <cstdint>
#include <type_traits>

#include "backends/cuda/ptx.cuh"

// Hopper's asynchronous products, which four warps issue together. They exist only in sm_90a code.

namespace voxlace::cuda {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
inline constexpr bool kHasWgmma = true;
#else
inline constexpr bool kHasWgmma = false;
#endif

inline constexpr int kWarpgroup = 128;
inline constexpr int kWarpgroupRows = 64;

/// Describes a tile of `swizzled` lines, from `address` in its first. It is aligned to eight lines.
/// Where the sum runs down the lines, the columns past a line's end lie `panel_bytes` on.
__device__ inline std::uint64_t tile_descriptor(std::uint32_t address, unsigned panel_bytes = 16,
                                                unsigned line_bytes = kLineBytes) {
  const std::uint64_t swizzle = 3 - line_bytes / 64;
  const std::uint64_t eight_lines_apart = 8 * line_bytes / 16;
  return swizzle << 62 | eight_lines_apart << 32 | panel_bytes / 16 << 16 |
         (address & 0x3ffffU) >> 4;
}

/// Makes this thread's finished copies visible to products that follow a barrier.
__device__ inline void publish_tiles() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/// A whole warpgroup changes its threads' count of registers to this.
template <int Count>
__device__ void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

template <int Count>
__device__ void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

__device__ inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ inline void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int Pending>
__device__ void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// Keeps the compiler from moving uses of `sums` across a wait.
template <int Tiles>
__device__ void pin(float (&sums)[Tiles][4]) {
#pragma unroll
  for (auto& tile : sums)
    asm volatile("" : "+f"(tile[0]), "+f"(tile[1]), "+f"(tile[2]), "+f"(tile[3])::"memory");
}

#define VOXLACE_SLOTS_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define VOXLACE_SLOTS_32 VOXLACE_SLOTS_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define VOXLACE_SLOTS_64 \
  VOXLACE_SLOTS_32       \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define VOXLACE_SLOTS_96 \
  VOXLACE_SLOTS_64       \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define VOXLACE_SLOTS_128 \
  VOXLACE_SLOTS_96        \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define VOXLACE_SLOTS_192                                                                   \
  VOXLACE_SLOTS_128                                                                         \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, " \
  "%81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define VOXLACE_SLOTS_256                                                                    \
  VOXLACE_SLOTS_192                                                                          \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, " \
  "%111, %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, "     \
  "%125, %126, %127"
#define VOXLACE_SUMS_8(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define VOXLACE_SUMS_16(i) VOXLACE_SUMS_8(i), VOXLACE_SUMS_8(i + 1)
#define VOXLACE_SUMS_32(i) VOXLACE_SUMS_16(i), VOXLACE_SUMS_16(i + 2)
#define VOXLACE_SUMS_64(i) VOXLACE_SUMS_32(i), VOXLACE_SUMS_32(i + 4)
#define VOXLACE_SUMS_96(i) VOXLACE_SUMS_64(i), VOXLACE_SUMS_32(i + 8)
#define VOXLACE_SUMS_128(i) VOXLACE_SUMS_64(i), VOXLACE_SUMS_64(i + 8)
#define VOXLACE_SUMS_192(i) VOXLACE_SUMS_128(i), VOXLACE_SUMS_64(i + 16)
#define VOXLACE_SUMS_256(i) VOXLACE_SUMS_128(i), VOXLACE_SUMS_128(i + 16)
// Each width, and the numbers of the operands that follow its sums.
#define VOXLACE_WIDTHS(FORM)          \
  FORM(16, 8, 9, 10, 11, 12, 13)      \
  FORM(32, 16, 17, 18, 19, 20, 21)    \
  FORM(64, 32, 33, 34, 35, 36, 37)    \
  FORM(96, 48, 49, 50, 51, 52, 53)    \
  FORM(128, 64, 65, 66, 67, 68, 69)   \
  FORM(192, 96, 97, 98, 99, 100, 101) \
  FORM(256, 128, 129, 130, 131, 132, 133)
#define VOXLACE_WGMMA(columns, depth, type, operands, ...)                                   \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k" #depth ".f32." type "." type \
               " {" VOXLACE_SLOTS_##columns "}, " operands ";"                               \
               : VOXLACE_SUMS_##columns(0)                                                   \
               : __VA_ARGS__)
#define VOXLACE_HALVES_OF(type, columns, i, j, k, l)                                           \
  VOXLACE_WGMMA(columns, 16, type, "%" #i ", %" #j ", 1, 1, 1, %" #k ", %" #l, "l"(a), "l"(b), \
                "n"(int{SumsLinesOfA}), "n"(int{SumsLinesOfB}))
#define VOXLACE_HALVES(columns, i, j, k, l, ...)                      \
  if constexpr (8 * Tiles == columns && std::is_same_v<T, Float16>) { \
    VOXLACE_HALVES_OF("f16", columns, i, j, k, l);                    \
  } else if constexpr (8 * Tiles == columns) {                        \
    VOXLACE_HALVES_OF("bf16", columns, i, j, k, l);                   \
  }
#define VOXLACE_TF32(columns, i, j, k, l, m, n)                                                 \
  if constexpr (8 * Tiles == columns) {                                                         \
    VOXLACE_WGMMA(columns, 8, "tf32",                                                           \
                  "{%" #i ", %" #j ", %" #k ", %" #l "}, %" #m ", %" #n ", 1, 1", "r"(a.at[0]), \
                  "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "l"(b), "n"(int{Adds}));            \
  }

template <int Tiles>
concept WgmmaWidth = Tiles == 2 || Tiles == 24 || Tiles == 32 || (Tiles % 4 == 0 && Tiles <= 16);

/// Starts sums (64 x 8 Tiles) += a (64 x 16) @ b (16 x 8 Tiles). The sum runs along an operand's
/// lines, or else down them. Each warp holds 16 rows of the sums, as `mma` does.
template <class T, bool SumsLinesOfA, bool SumsLinesOfB, int Tiles>
  requires WgmmaWidth<Tiles>
__device__ void wgmma(float (&sums)[Tiles][4], std::uint64_t a, std::uint64_t b) {
  VOXLACE_WIDTHS(VOXLACE_HALVES)
}

/// The same in TF32, 8 deep, with `a` in registers as `mma` has it. Unless it `Adds`, it
/// overwrites.
template <bool Adds = true, int Tiles>
  requires WgmmaWidth<Tiles>
__device__ void wgmma_tf32(float (&sums)[Tiles][4], const Words<4>& a, std::uint64_t b) {
  VOXLACE_WIDTHS(VOXLACE_TF32)
}

}  // namespace voxlace::cuda
