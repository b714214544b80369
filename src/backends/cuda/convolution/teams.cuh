#pragma once

#include <climits>

#include "backends/cuda/access.cuh"
#include "backends/cuda/tiles.cuh"
#include "core/arithmetic.h"

namespace voxlace::cuda {

/// Shares workers among the taps, in proportion to their pairs. Each tap has one at least.
struct Teams {
  Pairs pairs;
  int workers;
  /// A tap is not split into shares smaller than this.
  int fewest_pairs;
  /// (taps,): each tap's first worker and count of workers. Null if it has only one.
  int2* table;

  struct Place {
    int tap = -1;
    int turn = 0;
    int team_size = 0;
  };

  /// Every warp works out the same teams.
  __device__ Place place_of(int worker) const {
    if (table == nullptr) return {tap_at(worker), 0, 1};
    const int lane = threadIdx.x % kWarp;
    const unsigned share = least_share();
    Place own;
    for (int first = 0, assigned = 0; first < pairs.taps; first += kWarp) {
      const bool has_tap = first + lane < pairs.taps;
      const int size = has_tap ? team_size(tap_at(first + lane), share) : 0;
      const int end = assigned + sum_up_to_lane(size);
      const int start = end - size;
      if (const unsigned owner = __ballot_sync(kAllLanes, start <= worker && worker < end);
          owner != 0) {
        const int from = __ffs(owner) - 1;
        own = {tap_at(first + from), worker - __shfl_sync(kAllLanes, start, from),
               __shfl_sync(kAllLanes, size, from)};
      }
      assigned = __shfl_sync(kAllLanes, end, kWarp - 1);
    }
    return own;
  }

 private:
  /// From the middle outwards, since the taps near the centre have the most pairs.
  __device__ int tap_at(int rank) const {
    return pairs.taps / 2 + (rank % 2 == 0 ? rank / 2 : -1 - rank / 2);
  }

  __device__ int team_size(int tap, unsigned share) const {
    return (max(pairs.counts[tap], 1) - 1) / share + 1;
  }

  __device__ unsigned least_share() const {
    const int lane = threadIdx.x % kWarp;
    float total = 0;
    for (int tap = lane; tap < pairs.taps; tap += kWarp)
      total += static_cast<float>(pairs.counts[tap]);
    total = sum_of_lanes(total, kWarp);
    // Rounding each tap up costs less than one worker a tap, so the larger share is sure to do.
    const auto share_among = [&](int count) {
      return max(__float2int_ru(__fdividef(1.001F * total, static_cast<float>(count))),
                 fewest_pairs);
    };
    unsigned low = share_among(workers);
    unsigned high = share_among(workers - pairs.taps);
#pragma unroll 1
    while (high - low > high / 32) {
      const unsigned middle = (low + high) / 2;
      int needed = 0;
      for (int tap = lane; tap < pairs.taps; tap += kWarp) needed += team_size(tap, middle);
      (__reduce_add_sync(kAllLanes, needed) <= workers ? high : low) = middle;
    }
    return high;
  }
};

}  // namespace voxlace::cuda
