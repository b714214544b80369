#pragma once

#include <cooperative_groups.h>

#include <algorithm>
#include <cstdint>
#include <cub/block/block_scan.cuh>

#include "backends/cuda/ptx.cuh"
#include "backends/cuda/runtime.cuh"
#include "core/arithmetic.h"

// A stable radix sort of positions, in one launch. At the size of a scan a sort costs what its
// launches cost, and this one reads its count and key length on the device, so nobody waits for
// them. `Keys` has `bind()`, which gives an object with:
//
//   count, bits            how many items there are, and the length of their keys
//   item(position)         the int32 that stands at a position to begin with
//   window(item, shift)    32 bits of its key, from bit `shift` on
//
// A window travels with its item, since reading it anew is a random access.

namespace voxlace::cuda {

inline constexpr int kDigitBits = 9;
inline constexpr int kDigits = 1 << kDigitBits;
inline constexpr int kWindowDigits = 32 / kDigitBits;
inline constexpr int kSortThreads = kDigits;
inline constexpr int kSortWarps = kSortThreads / kWarp;
/// Items that a thread holds at once.
inline constexpr int kSortBatch = 6;

/// Blocks add up their counts by squads, so that none has to read those of all the others.
inline constexpr int kSquadBlocks = 16;
inline constexpr int kMostSquads = 10;

template <class Keys>
struct SortJob {
  Keys keys;
  /// Passes write to these in turn: each item, and what is left of its window. The last leaves the
  /// items alone, in the first.
  int2* targets[2];
  /// (blocks, kDigits)
  std::int32_t* block_counts;
  /// (2, squads, kDigits), for even and odd passes.
  std::int32_t* squad_counts;
};

/// One warp's next items, each with the count of earlier ones that share its digit.
struct RankedBatch {
  std::int32_t items[kSortBatch];
  unsigned windows[kSortBatch];
  std::int32_t ranks[kSortBatch];

  template <class Bound>
  __device__ void load(const Bound& keys, const int2* source, int first, int end, int pass) {
    // Loads are not conditional, or each would wait for the one before.
    int positions[kSortBatch];
#pragma unroll
    for (int i = 0; i < kSortBatch; ++i) positions[i] = first + i * kWarp + threadIdx.x % kWarp;
    if (pass > 0) {
#pragma unroll
      for (int i = 0; i < kSortBatch; ++i) {
        const int2 both = __ldcg(source + min(positions[i], end - 1));
        items[i] = both.x;
        windows[i] = both.y;
      }
    } else {
#pragma unroll
      for (int i = 0; i < kSortBatch; ++i) items[i] = keys.item(min(positions[i], end - 1));
    }
    if (pass % kWindowDigits == 0) {
#pragma unroll
      for (int i = 0; i < kSortBatch; ++i) windows[i] = keys.window(items[i], pass * kDigitBits);
    }
#pragma unroll
    for (int i = 0; i < kSortBatch; ++i) {
      if (positions[i] >= end) items[i] = -1;
    }
  }

  __device__ unsigned digit(int i) const { return windows[i] % kDigits; }

  /// Counts on from the warp's `counters`.
  __device__ void rank(std::int32_t* counters) {
    const unsigned earlier_lanes = (1U << threadIdx.x % kWarp) - 1;
#pragma unroll
    for (int i = 0; i < kSortBatch; ++i) {
      unsigned alike = __ballot_sync(kAllLanes, items[i] >= 0);
      if (alike == 0) break;
#pragma unroll
      for (int bit = 0; bit < kDigitBits; ++bit) {
        const bool is_set = (windows[i] >> bit & 1) != 0;
        alike &= __ballot_sync(kAllLanes, is_set) ^ (is_set ? 0 : kAllLanes);
      }
      ranks[i] = counters[digit(i)] + __popc(alike & earlier_lanes);
      __syncwarp();
      const bool is_last = items[i] >= 0 && alike >> threadIdx.x % kWarp == 1;
      if (is_last) counters[digit(i)] = ranks[i] + 1;
      __syncwarp();
    }
  }

  /// `starts`, if given, is added by digit.
  __device__ void store(int2* target, bool is_last, const std::int32_t* starts) const {
#pragma unroll
    for (int i = 0; i < kSortBatch; ++i) {
      if (items[i] < 0) continue;
      const std::int32_t place = ranks[i] + (starts != nullptr ? starts[digit(i)] : 0);
      if (is_last) {
        reinterpret_cast<std::int32_t*>(target)[place] = items[i];
      } else {
        target[place] = {items[i], static_cast<int>(windows[i] >> kDigitBits)};
      }
    }
  }
};

__device__ inline void await_all_blocks() {
  if (gridDim.x == 1) {
    __syncthreads();
  } else {
    cooperative_groups::this_grid().sync();
  }
}

/// Turns each warp's count of each digit into the place of its first such item. A thread has a
/// digit.
__device__ inline void place_digits(std::int32_t (&counters)[kSortWarps][kDigits],
                                    std::int32_t* block_counts, std::int32_t* squad_counts) {
  using Scan = cub::BlockScan<std::int32_t, kSortThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage scan;
  const unsigned digit = threadIdx.x;
  std::int32_t in_earlier_warps[kSortWarps];
  std::int32_t in_block = 0;
  __syncthreads();
#pragma unroll
  for (int warp = 0; warp < kSortWarps; ++warp) {
    in_earlier_warps[warp] = in_block;
    in_block += counters[warp][digit];
  }
  block_counts[blockIdx.x * kDigits + digit] = in_block;
  const unsigned squad = blockIdx.x / kSquadBlocks;
  const unsigned squads = (gridDim.x + kSquadBlocks - 1) / kSquadBlocks;
  if (squads > 1) atomicAdd(squad_counts + squad * kDigits + digit, in_block);
  await_all_blocks();

  std::int32_t counts[kSquadBlocks + kMostSquads];
#pragma unroll
  for (unsigned i = 0; i < kSquadBlocks; ++i) {
    const unsigned block = squad * kSquadBlocks + i;
    counts[i] = block < gridDim.x ? __ldcg(block_counts + block * kDigits + digit) : 0;
  }
#pragma unroll
  for (unsigned i = 0; i < kMostSquads; ++i) {
    counts[kSquadBlocks + i] =
        i < squads && i != squad ? __ldcg(squad_counts + i * kDigits + digit) : 0;
  }
  std::int32_t total = 0;
  std::int32_t in_earlier_blocks = 0;
#pragma unroll
  for (unsigned i = 0; i < kSquadBlocks + kMostSquads; ++i) {
    total += counts[i];
    if (i < kSquadBlocks ? i < blockIdx.x % kSquadBlocks : i - kSquadBlocks < squad)
      in_earlier_blocks += counts[i];
  }
  std::int32_t in_lower_digits;
  Scan(scan).ExclusiveSum(total, in_lower_digits);
#pragma unroll
  for (int warp = 0; warp < kSortWarps; ++warp) {
    counters[warp][digit] = in_lower_digits + in_earlier_blocks + in_earlier_warps[warp];
  }
  __syncthreads();
}

template <class Keys>
__global__ void __launch_bounds__(kSortThreads, 1)
    sort_items(const __grid_constant__ SortJob<Keys> job) {
  __shared__ std::int32_t all_counters[kSortWarps][kDigits];
  await_earlier_kernels();
  const auto keys = job.keys.bind();
  std::int32_t* counters = all_counters[threadIdx.x / kWarp];
  const int warps = gridDim.x * kSortWarps;
  const int share = ((keys.count + warps - 1) / warps + kWarp - 1) / kWarp * kWarp;
  const int begin = (blockIdx.x * kSortWarps + threadIdx.x / kWarp) * share;
  const int end = min(begin + share, keys.count);
  constexpr int kStep = kSortBatch * kWarp;

  const int passes = max((keys.bits + kDigitBits - 1) / kDigitBits, 1);
  const int2* source = nullptr;
#pragma unroll 1
  for (int pass = 0; pass < passes; ++pass) {
    std::int32_t* squad_counts = job.squad_counts + pass % 2 * kMostSquads * kDigits;
    if (blockIdx.x < kMostSquads) squad_counts[blockIdx.x * kDigits + threadIdx.x] = 0;
    if (pass > 0 || gridDim.x > kSquadBlocks) await_all_blocks();
#pragma unroll
    for (int digit = 0; digit < kDigits; digit += kWarp) counters[digit + threadIdx.x % kWarp] = 0;
    __syncwarp();
    RankedBatch batch;
#pragma unroll 1
    for (int first = begin; first < end; first += kStep) {
      batch.load(keys, source, first, end, pass);
      batch.rank(counters);
    }
    place_digits(all_counters, job.block_counts, squad_counts);

    int2* target = job.targets[(passes - 1 - pass) % 2];
#pragma unroll 1
    for (int first = begin; first < end; first += kStep) {
      const bool is_still_held = share <= kStep;
      if (!is_still_held) {
        batch.load(keys, source, first, end, pass);
        batch.rank(counters);
      }
      batch.store(target, pass + 1 == passes, is_still_held ? counters : nullptr);
    }
    source = target;
  }
}

/// The items in ascending order of their keys, at the start of `most` int32 values.
template <class Keys>
Array argsort(const Context& ctx, std::int64_t most, const Keys& keys) {
  // Barriers cost more with more blocks: few items take one squad, and very few one block.
  constexpr int kBlockItems = kSortThreads * kSortBatch;
  const int limit = most <= kBlockItems                          ? 1
                    : most <= kBlockItems * kSquadBlocks * 2 / 3 ? kSquadBlocks
                                                                 : kSquadBlocks * kMostSquads;
  const unsigned blocks = std::min<unsigned>(
      blocks_for(most, 2 * kSortThreads), std::min(limit, gpu_info(ctx.device()).multiprocessors));
  const Array sorted = ctx.empty({2 * most}, DType::int32);
  const Array scratch = ctx.empty({2 * most + (blocks + 2 * kMostSquads) * kDigits}, DType::int32);
  auto* counts = scratch.data<std::int32_t>() + 2 * most;
  launch<sort_items<Keys>>(
      ctx, {blocks, kSortThreads, 0, blocks > 1},
      SortJob<Keys>{keys,
                    {static_cast<int2*>(sorted.address()), static_cast<int2*>(scratch.address())},
                    counts,
                    counts + blocks * kDigits});
  return sorted.slice(0, 0, most);
}

/// Keys in an array, by position. Those above `largest` count as that.
struct StoredKeys {
  const std::uint32_t* keys;
  int count;
  int bits;
  std::uint32_t largest = 0xffffffffU;

  __device__ StoredKeys bind() const { return *this; }
  __device__ std::int32_t item(int position) const { return position; }
  __device__ unsigned window(std::int32_t item, int shift) const {
    return min(keys[item], largest) >> shift;
  }
};

}  // namespace voxlace::cuda
