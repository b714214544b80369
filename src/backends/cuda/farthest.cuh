#pragma once

#include <algorithm>

#include "backends/cuda/access.cuh"
#include "backends/portable/neighbors/farthest.h"

// A block samples one batch item. A bucket is a node of 32 locations. A lane tests a bucket's box,
// and its warp then updates those that are reached. Adjacent buckets are reached together, so they
// belong to different warps.

namespace voxlace::cuda {

static_assert(2 * portable::kLeafSize == kWarp);

/// The best of the warp's candidates, in every lane.
template <class T>
__device__ portable::Candidate<T> best_of_lanes(const portable::Candidate<T>& own) {
  // Read as integers, distances keep their order, and -1 stays the least.
  const auto words = same_bits<Words<sizeof(T) / 4>>(own.distance);
  const auto high = static_cast<int>(words.at[sizeof(T) / 4 - 1]);
  bool leads = high == __reduce_max_sync(kAllLanes, high);
  if constexpr (sizeof(T) == 8)
    leads &= words.at[0] == __reduce_max_sync(kAllLanes, leads ? words.at[0] : 0);
  const int row = __reduce_min_sync(kAllLanes, leads ? own.row : INT32_MAX);
  const int lane = __ffs(__ballot_sync(kAllLanes, leads && own.row == row)) - 1;
  return {from_lane(own.distance, lane), row, from_lane(own.place, lane)};
}

template <class T>
struct BucketSampling : portable::Sampling<T> {
  /// For each item's buckets, in the order in which its warps read them.
  Pack<T, kMaxDims>* lowest;
  Pack<T, kMaxDims>* highest;
  portable::Candidate<T>* candidates;
};

template <class T>
__global__ void __launch_bounds__(kWarp* kWarp)
    sample_buckets(const __grid_constant__ BucketSampling<T> job) {
  using Candidate = portable::Candidate<T>;
  __shared__ Candidate of_warps[2][kWarp];
  await_earlier_kernels();
  const int lane = threadIdx.x;
  const int warps = blockDim.y;
  const auto [begin, end] = job.places_of(blockIdx.x);
  if (begin == end) return;
  const int buckets = (end - 1) / kWarp - begin / kWarp + 1;
  const int first_bucket = begin / kWarp + threadIdx.y;
  const int own_buckets = (buckets - static_cast<int>(threadIdx.y) + warps - 1) / warps;
  const std::int64_t first_slot = begin / kWarp + std::int64_t{blockIdx.x} +
                                  threadIdx.y * (buckets / warps) +
                                  min(static_cast<int>(threadIdx.y), buckets % warps);

  portable::Location<T> taken{};
  for (int step = 0; step < job.count; ++step) {
    Candidate best = Candidate::none();
    for (int first = 0; first < own_buckets; first += kWarp) {
      const std::int64_t slot = first_slot + first + lane;
      bool is_reached = first + lane < own_buckets;
      Candidate kept = Candidate::none();
      if (is_reached && step == 0) {
        const int node = max(job.tree.leaves / 2, 1) + first_bucket + (first + lane) * warps;
        job.lowest[slot] = portable::load<kMaxDims>(job.tree.boxes[node].lowest);
        job.highest[slot] = portable::load<kMaxDims>(job.tree.boxes[node].highest);
      } else if (is_reached) {
        const Pack<T, kMaxDims> corners[] = {job.lowest[slot], job.highest[slot]};
        kept = job.candidates[slot];
        is_reached = kept.is_reached(corners[0].at, corners[1].at, taken);
      }
      for (unsigned left = __ballot_sync(kAllLanes, is_reached); left != 0; left &= left - 1) {
        const int owner = __ffs(left) - 1;
        const int place = (first_bucket + (first + owner) * warps) * kWarp + lane;
        const Candidate found = best_of_lanes(place < begin || place >= end ? Candidate::none()
                                              : step == 0 ? job.start(place)
                                                          : job.update(place, taken));
        if (lane == owner) job.candidates[slot] = kept = found;
      }
      best.consider(kept);
    }
    best = best_of_lanes(best);
    if (lane == 0) of_warps[step % 2][threadIdx.y] = best;
    __syncthreads();
    best = best_of_lanes(lane < warps ? of_warps[step % 2][lane] : Candidate::none());
    if (!best.exists()) return;
    taken = job.tree.locations[best.place];
    if (lane == 0 && threadIdx.y == 0)
      job.rows[std::int64_t{blockIdx.x} * job.count + step] = best.row;
  }
}

template <class T>
void sample_in_buckets(const Context& ctx, const portable::Sampling<T>& job) {
  const std::int64_t buckets = ceil_div(job.tree.size, kWarp);
  // Two items may share a bucket.
  const portable::StructArray<Pack<T, kMaxDims>> corners(ctx, 2 * (buckets + job.items));
  const portable::StructArray<portable::Candidate<T>> candidates(ctx, buckets + job.items);
  const auto warps =
      static_cast<unsigned>(std::clamp<std::int64_t>(buckets / job.items / 4, 4, kWarp));
  launch<sample_buckets<T>>(
      ctx, {static_cast<unsigned>(job.items), dim3(kWarp, warps)},
      BucketSampling<T>{job, corners.data(), corners.data() + buckets + job.items,
                        candidates.data()});
}

}  // namespace voxlace::cuda
