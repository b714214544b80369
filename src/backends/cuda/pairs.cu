#include "backends/cuda/access.cuh"
#include "backends/cuda/layout.cuh"
#include "core/arithmetic.h"

// Each tap's row of the tiles, with the gaps taken out and back in the order of the rows, in which
// neighbours lie near each other. Three launches find each row's taps, count by block, and write.

namespace voxlace::cuda {
namespace {

/// A block has a warp for each tap of a word.
constexpr int kBlockRows = kWordTaps * kWarp;

struct Compaction {
  Tiles tiles;
  bool fine_to_coarse;
  Pairs pairs;
  /// By row, with empty rows up to the count of positions: (positions,) and (words, positions).
  std::int32_t* places;
  std::uint32_t* masks;
  /// (taps, blocks)
  std::int32_t* block_counts;

  __device__ std::uint32_t& mask_of(int word, int row) const {
    return masks[std::int64_t{word} * tiles.positions + row];
  }
};

__global__ void __launch_bounds__(kTallestTile) find_rows(const __grid_constant__ Compaction job) {
  const Tiles& tiles = job.tiles;
  const int position = blockIdx.x * kTallestTile + threadIdx.x;
  const int word = blockIdx.y;
  await_earlier_kernels();
  const std::int32_t code = tiles.rows[position];
  const std::uint32_t written = tiles.mask_at(word, kTallestTile, position);
  std::uint32_t mask = 0;
#pragma unroll
  for (int bit = 0; bit < kWordTaps; ++bit) {
    const std::int32_t* input = tiles.neighbors_at(word * kWordTaps + bit, position);
    if (load_if(input, (written >> bit & 1) != 0, -1) >= 0) mask |= 1U << bit;
  }
  const int row = code == Tiles::kNoRow ? position : code < 0 ? Tiles::flip_padding(code) : code;
  job.mask_of(word, row) = mask;
  if (word == 0) job.places[row] = position;
}

/// A thread has a row, and a block one word of its taps. The weight gradient reads pairs without
/// waiting for the kernel before it, so the one that writes them does not let the next start early.
template <bool Writes>
__global__ void __launch_bounds__(kBlockRows) list_pairs(const __grid_constant__ Compaction job) {
  // By tap and warp: first the pairs, then where they start.
  __shared__ int table[kWordTaps][kWarp + 1];
  const int lane = threadIdx.x % kWarp;
  const int warp = threadIdx.x / kWarp;
  const int row = blockIdx.x * kBlockRows + threadIdx.x;
  const int first_tap = blockIdx.y * kWordTaps;
  await_earlier_kernels(!Writes);
  const std::uint32_t mask = row < job.tiles.positions ? job.mask_of(blockIdx.y, row) : 0;
  std::int32_t inputs[kWordTaps];
  if constexpr (Writes) {
    const int position = load_if(job.places + row, mask != 0, 0);
#pragma unroll
    for (int bit = 0; bit < kWordTaps; ++bit) {
      inputs[bit] =
          load_if(job.tiles.neighbors_at(first_tap + bit, position), (mask >> bit & 1) != 0, -1);
    }
  }
  unsigned rows_with_tap = 0;
#pragma unroll
  for (int bit = 0; bit < kWordTaps; ++bit) {
    const unsigned rows = __ballot_sync(kAllLanes, (mask >> bit & 1) != 0);
    if (bit == lane) rows_with_tap = rows;
  }
  table[lane][warp] = __popc(rows_with_tap);
  __syncthreads();

  if (const int tap = first_tap + warp; tap < job.tiles.taps) {
    std::int32_t* block_counts = job.block_counts + std::int64_t{tap} * gridDim.x;
    int end = sum_up_to_lane(table[warp][lane]);
    if constexpr (Writes) {
      int earlier = 0;
      for (unsigned block = lane; block < blockIdx.x; block += kWarp)
        earlier += block_counts[block];
      end += __reduce_add_sync(kAllLanes, earlier);
      table[warp][lane] = end - table[warp][lane];
      if (blockIdx.x == gridDim.x - 1 && lane == kWarp - 1) job.pairs.counts[tap] = end;
    } else if (lane == kWarp - 1) {
      block_counts[blockIdx.x] = end;
    }
  }
  if constexpr (Writes) {
    __syncthreads();
#pragma unroll
    for (int bit = 0; bit < kWordTaps; ++bit) {
      const std::int32_t input = inputs[bit];
      const unsigned before = __ballot_sync(kAllLanes, input >= 0) & ((1U << lane) - 1);
      if (input < 0) continue;
      job.pairs.ends[std::int64_t{first_tap + bit} * job.pairs.capacity + table[bit][warp] +
                     __popc(before)] = job.fine_to_coarse ? int2{input, row} : int2{row, input};
    }
    __threadfence();
  }
}

}  // namespace

std::int64_t pair_words(std::int64_t rows, int taps) {
  return taps * (2 * round_up(rows, kTallestTile) + 1);
}

Stored<Pairs> view_pairs(const Array& memory, std::int64_t rows, int taps) {
  const std::int64_t positions = round_up(rows, kTallestTile);
  return {{static_cast<int2*>(memory.address()), memory.data<std::int32_t>() + 2 * positions * taps,
           static_cast<std::int32_t>(positions), taps},
          memory};
}

Stored<Pairs> build_pairs(const Context& ctx, const KernelRelation::Data& relation,
                          const Tiles& tiles, bool fine_to_coarse, Array memory) {
  const std::int64_t positions = tiles.positions;
  const dim3 blocks(blocks_for(positions, kBlockRows), tiles.words());
  if (!memory.defined()) memory = ctx.empty({pair_words(positions, relation.taps)}, DType::int32);
  const Array scratch = ctx.empty(
      {positions * (1 + tiles.words()) + std::int64_t{relation.taps} * blocks.x}, DType::int32);
  auto* places = scratch.data<std::int32_t>();
  const Compaction job{tiles,
                       fine_to_coarse,
                       view_pairs(memory, positions, relation.taps).view,
                       places,
                       reinterpret_cast<std::uint32_t*>(places + positions),
                       places + positions * (1 + tiles.words())};
  launch<find_rows>(ctx, {dim3(tiles.positions / kTallestTile, tiles.words()), kTallestTile}, job);
  launch<list_pairs<false>>(ctx, {blocks, kBlockRows}, job);
  launch<list_pairs<true>>(ctx, {blocks, kBlockRows}, job);
  return {job.pairs, memory};
}

}  // namespace voxlace::cuda
