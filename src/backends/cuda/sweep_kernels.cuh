#pragma once

#include <cooperative_groups.h>

#include "backends/cuda/lanes.cuh"
#include "backends/portable/norm_training.h"

// A thread keeps what a step knows of one pack of channels, and takes that down many rows.
// portable/norm_training.h says what a step is.

namespace voxlace::cuda {

template <class T, class Step>
struct Sweep {
  portable::SweptRows<T> rows;
  Step step;
  /// (C, parts) of the step's summaries, one from each block down the rows.
  void* summaries = nullptr;
  unsigned parts = 0;
};

/// A step that reads two arrays needs twice the registers, and has as many loads in flight.
template <class Step>
inline constexpr int kSweepBlocks = Step::kReadsGrad ? kResidentBlocks / 2 : kResidentBlocks;

template <int Width>
__device__ unsigned first_channel() {
  return (blockIdx.y * blockDim.x + threadIdx.x) * Width;
}

/// Calls `visit(row, values, grads)` with this thread's packs of the rows before `end`.
template <class Step, int Width, class T, class Visitor>
__device__ void for_own_rows(const portable::SweptRows<T>& rows, std::int64_t end,
                             const Visitor& visit) {
  using Values = Pack<T, Width>;
  const std::int64_t step = gridDim.x * blockDim.y;
  for (std::int64_t top = blockIdx.x * blockDim.y + threadIdx.y; top < end;
       top += kLoadsInFlight * step) {
    Values values[kLoadsInFlight];
    Values grads[kLoadsInFlight]{};
#pragma unroll
    for (int load = 0; load < kLoadsInFlight; ++load) {
      const std::int64_t at =
          min(top + load * step, end - 1) * rows.channels + first_channel<Width>();
      values[load] = *reinterpret_cast<const Values*>(rows.feats + at);
      if constexpr (Step::kReadsGrad)
        grads[load] = *reinterpret_cast<const Values*>(rows.grad + at);
    }
#pragma unroll
    for (int load = 0; load < kLoadsInFlight; ++load) {
      if (top + load * step < end) visit(top + load * step, values[load], grads[load]);
    }
  }
}

/// `of_threads` has room for each thread's pack. It ends up beginning with the block's summaries.
template <int Width, class T, class Step>
__device__ void summarize_own_rows(const portable::SweptRows<T>& rows, const Step& step,
                                   typename Step::Summary* of_threads) {
  const unsigned first = first_channel<Width>();
  typename Step::Summary own[Width]{};
  if (first < rows.channels) {
    decltype(step.at(0)) known[Width];
#pragma unroll
    for (int i = 0; i < Width; ++i) known[i] = step.at(first + i);
    Accumulator<T> count = 0;
    for_own_rows<Step, Width>(rows, rows.active.count({}),
                              [&](std::int64_t, const auto& values, const auto& grads) {
                                const Accumulator<T> share = 1 / ++count;
#pragma unroll
                                for (int i = 0; i < Width; ++i)
                                  step.add(own[i], known[i], values.at[i], grads.at[i], share);
                              });
  }
  const unsigned thread = threadIdx.y * blockDim.x + threadIdx.x;
#pragma unroll
  for (int i = 0; i < Width; ++i) of_threads[thread * Width + i] = own[i];

  const unsigned columns = blockDim.x * Width;
  for (unsigned lines = blockDim.y; lines > 1;) {
    const unsigned folded = lines / 2;
    lines -= folded;
    __syncthreads();
    for (unsigned at = thread; at < folded * columns; at += blockDim.x * blockDim.y)
      of_threads[at].merge(of_threads[at + lines * columns]);
  }
  __syncthreads();
}

template <int Width, class T, class Step>
__device__ void map_own_rows(const portable::SweptRows<T>& rows, const Step& step) {
  const unsigned first = first_channel<Width>();
  if (first >= rows.channels) return;
  decltype(step.at(0)) known[Width];
#pragma unroll
  for (int i = 0; i < Width; ++i) known[i] = step.at(first + i);
  const std::int64_t real = rows.active.count({});
  for_own_rows<Step, Width>(
      rows, rows.active.rows, [&](std::int64_t row, const auto& values, const auto& grads) {
        Pack<T, Width> out;
#pragma unroll
        for (int i = 0; i < Width; ++i)
          out.at[i] = T(row < real ? step(known[i], values.at[i], grads.at[i]) : 0);
        *reinterpret_cast<Pack<T, Width>*>(rows.out + row * rows.channels + first) = out;
      });
}

template <class T, class Step, int Width>
__global__ void __launch_bounds__(kLaneThreads, kSweepBlocks<Step>)
    summarize_rows(const __grid_constant__ Sweep<T, Step> job) {
  using Summary = typename Step::Summary;
  __shared__ Summary summaries[kLaneThreads * Width];
  await_earlier_kernels();
  summarize_own_rows<Width>(job.rows, job.step, summaries);
  const unsigned columns = blockDim.x * Width;
  for (unsigned column = threadIdx.y * blockDim.x + threadIdx.x; column < columns;
       column += blockDim.x * blockDim.y) {
    const std::int64_t channel = blockIdx.y * columns + column;
    if (channel < job.rows.channels)
      static_cast<Summary*>(job.summaries)[channel * job.parts + blockIdx.x] = summaries[column];
  }
}

/// A warp takes a channel.
template <class T, class Step>
__global__ void __launch_bounds__(kLaneThreads)
    conclude_channels(const __grid_constant__ Sweep<T, Step> job) {
  using Summary = typename Step::Summary;
  const std::int64_t channel = std::int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
  await_earlier_kernels();
  if (channel >= job.rows.channels) return;
  const Summary* parts = static_cast<const Summary*>(job.summaries) + channel * job.parts;
  Summary total{};
  for (unsigned top = threadIdx.x; top < job.parts; top += kLoadsInFlight * kWarp) {
    Summary loaded[kLoadsInFlight]{};
#pragma unroll
    for (int load = 0; load < kLoadsInFlight; ++load) {
      if (top + load * kWarp < job.parts) loaded[load] = parts[top + load * kWarp];
    }
#pragma unroll
    for (const Summary& part : loaded) total.merge(part);
  }
  for (int step = kWarp / 2; step > 0; step /= 2) total.merge(from_lane(total, threadIdx.x ^ step));
  if (threadIdx.x == 0)
    job.step.conclude(channel, total, static_cast<Accumulator<T>>(job.rows.active.count({})));
}

template <class T, class Step, int Width>
__global__ void __launch_bounds__(kLaneThreads, kSweepBlocks<Step>)
    map_rows(const __grid_constant__ Sweep<T, Step> job) {
  await_earlier_kernels();
  map_own_rows<Width>(job.rows, job.step);
}

template <class T, class Measure, class Apply>
struct BothSweeps {
  portable::SweptRows<T> rows;
  Measure measure;
  Apply apply;
};

/// The largest cluster that every whole GPU with clusters can hold. A slice of one may not.
inline constexpr int kClusterBlocks = 8;
inline constexpr int kClusterThreads = 512;
/// 32 bytes, the least that a cache reads.
inline constexpr int kClusterPacks = 2;

/// All three kernels in one. A cluster takes some channels down all rows, so it waits for no other.
template <class T, class Measure, class Apply, int Width>
__global__ void __launch_bounds__(kClusterThreads, 1)
#if __CUDA_ARCH__ >= 900
    __cluster_dims__(kClusterBlocks, 1, 1)
#endif
        sweep_twice(const __grid_constant__ BothSweeps<T, Measure, Apply> job) {
#if __CUDA_ARCH__ >= 900
  using Summary = typename Measure::Summary;
  using Cluster = cooperative_groups::cluster_group;
  __shared__ Summary summaries[kClusterThreads * Width];
  await_earlier_kernels();
  summarize_own_rows<Width>(job.rows, job.measure, summaries);
  Cluster::sync();
  const unsigned column = threadIdx.y * kClusterPacks + threadIdx.x;
  const std::int64_t channel = blockIdx.y * kClusterPacks * Width + column;
  if (blockIdx.x == 0 && column < kClusterPacks * Width && channel < job.rows.channels) {
    Summary parts[kClusterBlocks];
#pragma unroll
    for (int block = 0; block < kClusterBlocks; ++block)
      parts[block] = *Cluster::map_shared_rank(summaries + column, block);
    Summary total{};
#pragma unroll
    for (const Summary& part : parts) total.merge(part);
    job.measure.conclude(channel, total, static_cast<Accumulator<T>>(job.rows.active.count({})));
  }
  Cluster::sync();
  map_own_rows<Width>(job.rows, job.apply);
#endif
}

}  // namespace voxlace::cuda
