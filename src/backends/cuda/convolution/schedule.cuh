#pragma once

#include <cub/block/block_scan.cuh>

#include "backends/cuda/convolution/layer.cuh"

namespace voxlace::cuda {

/// The tiles that one row of a persistent grid takes, by their rank. They are dealt out back and
/// forth like cards. If a few have so many taps that this is uneven, only the first half is dealt,
/// and each block takes as long a run of the rest as evens out its load. Every block works this out
/// for itself.
struct Schedule {
  int seat;
  int dealt;
  int run_begin;
  int run_end;

  __device__ static int dealt_rank(int round, int block) {
    return round * gridDim.y + (round % 2 == 0 ? block : gridDim.y - 1 - block);
  }

  __device__ int count() const { return dealt + run_end - run_begin; }
  __device__ int rank(int turn) const {
    return turn < dealt ? dealt_rank(turn, seat) : run_begin + turn - dealt;
  }
};

/// Called by all `Threads` of a block, of which there are at least as many as blocks.
template <int Threads>
__device__ Schedule make_schedule(const Tiles::Ranked* ranking, int tiles, int seat) {
  const int blocks = gridDim.y;
  const int rounds = (tiles + blocks - 1) / blocks;
  const Schedule all_dealt{seat, rounds - (Schedule::dealt_rank(rounds - 1, seat) < tiles ? 0 : 1),
                           0, 0};
  if (rounds <= 2) return all_dealt;
  // Storing a tile takes about as long as one and a half taps.
  const auto cost_of = [&](int rank) {
    return 2 * static_cast<int>(ranking[min(rank, tiles - 1)].taps) + 3;
  };

  using Scan = cub::BlockScan<std::int64_t, Threads, cub::BLOCK_SCAN_WARP_SCANS>;
  using RoomScan = cub::BlockScan<unsigned, Threads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename Scan::TempStorage scan;
  __shared__ typename RoomScan::TempStorage room_scan;
  __shared__ std::int64_t marks[2];
  __shared__ int bounds[2];
  const int dealt = rounds / 2;
  const int late = dealt * blocks;
  const int share = (tiles - late + Threads - 1) / Threads;
  const int begin = min(late + static_cast<int>(threadIdx.x) * share, tiles);
  const int end = min(begin + share, tiles);

  // A thread sums what one block is dealt in either half, and a share of the late tiles. One scan
  // serves both.
  unsigned load = 0;
  unsigned late_load = 0;
  unsigned late_cost = 0;
  const int block = blocks - 1 - static_cast<int>(threadIdx.x);
  const unsigned slack = cost_of(late) / 2;
#pragma unroll 4
  for (int i = 0; i < rounds - dealt; ++i) {
    const int late_rank = Schedule::dealt_rank(dealt + i, max(block, 0));
    const int costs[] = {cost_of(Schedule::dealt_rank(i, max(block, 0))), cost_of(late_rank),
                         cost_of(begin + i)};
    load += i < dealt && block >= 0 ? costs[0] : 0;
    late_load += late_rank < tiles && block >= 0 ? costs[1] : 0;
    late_cost += begin + i < end ? costs[2] : 0;
  }
  std::int64_t before;
  std::int64_t totals;
  Scan(scan).ExclusiveSum(std::int64_t{load} << 32 | late_cost, before, totals);
  const std::int64_t late_total = totals & 0xffffffff;
  const auto level = static_cast<unsigned>((totals >> 32) + late_total) / blocks + 1;
  if (__syncthreads_and(load + late_load <= level + slack) != 0) return all_dealt;

  const unsigned room = block >= 0 && level > load ? level - load : 0;
  unsigned room_before;
  unsigned all_room;
  RoomScan(room_scan).ExclusiveSum(room, room_before, all_room);
  if (block == seat) {
    marks[0] = room_before * late_total;
    marks[1] = (room_before + room) * late_total;
    bounds[0] = bounds[1] = late;
  }
  __syncthreads();

  // A tile goes to the block whose room holds its middle.
  int below[2] = {0, 0};
  std::int64_t passed = before & 0xffffffff;
#pragma unroll 1
  for (int tile = begin; tile < end; ++tile) {
    const int cost = cost_of(tile);
    for (int side = 0; side < 2; ++side)
      below[side] += (passed + cost / 2) * all_room < marks[side] ? 1 : 0;
    passed += cost;
  }
  for (int side = 0; side < 2; ++side) {
    const int in_warp = __reduce_add_sync(kAllLanes, below[side]);
    if (threadIdx.x % kWarp == 0) atomicAdd(bounds + side, in_warp);
  }
  __syncthreads();
  return {seat, dealt, bounds[0], bounds[1]};
}

/// One warp's walk along a schedule, a word of a tile's mask at a time. It fetches 32 masks at
/// once.
template <int Rows>
class Itinerary {
  static_assert(Rows == kLowestTile || Rows == 2 * kLowestTile);

 public:
  __device__ Itinerary(const Tiles& tiles, const Schedule& schedule)
      : tiles_(tiles), schedule_(schedule) {}

  __device__ int count() const { return schedule_.count(); }
  /// Of the tile that the last mask was of.
  __device__ int position() const { return __shfl_sync(kAllLanes, position_, taken_ - 1); }

  /// Successive calls give each word of each tile in turn.
  __device__ std::uint32_t next_mask() {
    if (taken_ % kWarp == 0) {
      const unsigned entry = taken_ + threadIdx.x % kWarp;
      const unsigned words = tiles_.words();
      const int turn = words == 1 ? entry : entry / words;
      if (turn < count()) {
        position_ = tiles_.ranking_of(Rows)[schedule_.rank(turn)].tile * Rows;
        held_ = tiles_.mask_at(entry - turn * words, Rows, position_);
      }
    }
    return __shfl_sync(kAllLanes, held_, taken_++);
  }

 private:
  const Tiles& tiles_;
  Schedule schedule_;
  unsigned taken_ = 0;
  std::uint32_t held_ = 0;
  int position_ = 0;
};

}  // namespace voxlace::cuda
