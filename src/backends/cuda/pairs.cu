#include <algorithm>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>

#include "backends/cuda/layout.cuh"
#include "core/arithmetic.h"

// Each tap's row of the tiles, with the gaps taken out: one launch counts by block, the next
// writes.

namespace voxlace::cuda {
namespace {

constexpr int kThreads = 512;
constexpr int kBlockPositions = 4 * kThreads;

struct Compaction {
  Tiles tiles;
  bool fine_to_coarse;
  Pairs pairs;
  /// (taps, blocks)
  std::int32_t* block_counts;
};

/// A thread's four positions, for the tap of its block.
struct Quad {
  int position = blockIdx.x * kBlockPositions + 4 * threadIdx.x;
  Pack<std::int32_t, 4> inputs{{-1, -1, -1, -1}};
  int edges = 0;

  __device__ explicit Quad(const Tiles& tiles) {
    if (position < tiles.positions && tiles.has_tap(blockIdx.y, position))
      inputs =
          *reinterpret_cast<const Pack<std::int32_t, 4>*>(tiles.neighbors_at(blockIdx.y, position));
#pragma unroll
    for (const std::int32_t input : inputs.at) edges += input >= 0 ? 1 : 0;
  }
};

using Reduce = cub::BlockReduce<int, kThreads>;
using Scan = cub::BlockScan<int, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;

__global__ void __launch_bounds__(kThreads) count_pairs(const __grid_constant__ Compaction job) {
  __shared__ Reduce::TempStorage reduce;
  await_earlier_kernels();
  const int edges = Reduce(reduce).Sum(Quad(job.tiles).edges);
  if (threadIdx.x == 0) job.block_counts[std::int64_t{blockIdx.y} * gridDim.x + blockIdx.x] = edges;
}

__global__ void __launch_bounds__(kThreads) write_pairs(const __grid_constant__ Compaction job) {
  __shared__ Scan::TempStorage scans[2];
  await_earlier_kernels();
  const Quad quad(job.tiles);
  int share = 0;
  for (unsigned block = threadIdx.x; block < blockIdx.x; block += kThreads) {
    share += job.block_counts[std::int64_t{blockIdx.y} * gridDim.x + block];
  }
  int in_earlier_blocks;
  int at;
  Scan(scans[0]).ExclusiveSum(share, share, in_earlier_blocks);
  Scan(scans[1]).ExclusiveSum(quad.edges, at);
  at += in_earlier_blocks;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const std::int32_t input = quad.inputs.at[i];
    if (input < 0) continue;
    const std::int32_t output = job.tiles.rows[quad.position + i];
    job.pairs.ends[std::int64_t{blockIdx.y} * job.pairs.capacity + at++] =
        job.fine_to_coarse ? int2{input, output} : int2{output, input};
  }
  if (blockIdx.x == gridDim.x - 1 && threadIdx.x == kThreads - 1) job.pairs.counts[blockIdx.y] = at;
}

}  // namespace

std::int64_t pair_words(std::int64_t rows, int taps) {
  const std::int64_t positions = round_up(rows, kTallestTile);
  return taps * (2 * positions + 1 + blocks_for(positions, kBlockPositions));
}

Stored<Pairs> view_pairs(const Array& memory, std::int64_t rows, int taps) {
  const std::int64_t positions = round_up(rows, kTallestTile);
  return {{static_cast<int2*>(memory.address()), memory.data<std::int32_t>() + 2 * positions * taps,
           static_cast<std::int32_t>(positions), taps},
          memory};
}

Stored<Pairs> build_pairs(const Context& ctx, const KernelRelation::Data& relation,
                          const Tiles& tiles, bool fine_to_coarse, Array memory) {
  const dim3 blocks(blocks_for(tiles.positions, kBlockPositions), relation.taps);
  if (!memory.defined())
    memory = ctx.empty({pair_words(tiles.positions, relation.taps)}, DType::int32);
  const Pairs pairs = view_pairs(memory, tiles.positions, relation.taps).view;
  const Compaction job{tiles, fine_to_coarse, pairs, pairs.counts + relation.taps};
  launch<count_pairs>(ctx, {blocks, kThreads}, job);
  launch<write_pairs>(ctx, {blocks, kThreads}, job);
  return {job.pairs, memory};
}

}  // namespace voxlace::cuda
