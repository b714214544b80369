#pragma once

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

template <class T, class Step, int Width>
__global__ void __launch_bounds__(kLaneThreads, kSweepBlocks<Step>)
    summarize_rows(const __grid_constant__ Sweep<T, Step> job) {
  using Summary = typename Step::Summary;
  using Sum = Accumulator<T>;
  __shared__ Summary of_threads[kLaneThreads * Width];
  const unsigned first = first_channel<Width>();
  await_earlier_kernels();
  Summary own[Width]{};
  if (first < job.rows.channels) {
    decltype(job.step.at(0)) known[Width];
#pragma unroll
    for (int i = 0; i < Width; ++i) known[i] = job.step.at(first + i);
    Sum count = 0;
    for_own_rows<Step, Width>(job.rows, job.rows.active.count({}),
                              [&](std::int64_t, const auto& values, const auto& grads) {
                                const Sum share = 1 / ++count;
#pragma unroll
                                for (int i = 0; i < Width; ++i)
                                  job.step.add(own[i], known[i], values.at[i], grads.at[i], share);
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
  for (unsigned column = thread; column < columns; column += blockDim.x * blockDim.y) {
    const std::int64_t channel = blockIdx.y * columns + column;
    if (channel < job.rows.channels)
      static_cast<Summary*>(job.summaries)[channel * job.parts + blockIdx.x] = of_threads[column];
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
  const unsigned first = first_channel<Width>();
  await_earlier_kernels();
  if (first >= job.rows.channels) return;
  decltype(job.step.at(0)) known[Width];
#pragma unroll
  for (int i = 0; i < Width; ++i) known[i] = job.step.at(first + i);
  const std::int64_t real = job.rows.active.count({});
  for_own_rows<Step, Width>(
      job.rows, job.rows.active.rows, [&](std::int64_t row, const auto& values, const auto& grads) {
        Pack<T, Width> out;
#pragma unroll
        for (int i = 0; i < Width; ++i)
          out.at[i] = T(row < real ? job.step(known[i], values.at[i], grads.at[i]) : 0);
        *reinterpret_cast<Pack<T, Width>*>(job.rows.out + row * job.rows.channels + first) = out;
      });
}

struct Sweeps {
  template <class T>
  using Sum = Accumulator<T>;

  template <class T, class Step>
  static void summarize(const Context& ctx, const portable::SweptRows<T>& rows, const Step& step) {
    // Each block's summaries must be merged, so there are no more than will fill the GPU.
    visit_grid(ctx, rows, kResidentBlocks / 2, [&]<int Width>(const Grid& grid) {
      const portable::Scratch<typename Step::Summary> summaries(ctx, rows.channels * grid.blocks.x);
      const Sweep<T, Step> job{rows, step, summaries.get(), grid.blocks.x};
      launch<summarize_rows<T, Step, Width>>(ctx, grid, job);
      const dim3 warps(kWarp, kLaneThreads / kWarp);
      launch<conclude_channels<T, Step>>(ctx, {blocks_for(rows.channels, warps.y), warps}, job);
    });
  }

  template <class T, class Step>
  static void map(const Context& ctx, const portable::SweptRows<T>& rows, const Step& step) {
    visit_grid(ctx, rows, kSweepBlocks<Step>, [&]<int Width>(const Grid& grid) {
      launch<map_rows<T, Step, Width>>(ctx, grid, Sweep<T, Step>{rows, step});
    });
  }

 private:
  /// Packs have 16 bytes if every row of every array starts on such a boundary, else one value.
  template <class T, class Visitor>
  static void visit_grid(const Context& ctx, const portable::SweptRows<T>& rows, int resident,
                         const Visitor& visitor) {
    const auto with = [&]<int Width>() {
      const std::int64_t packs = rows.channels / Width;
      const dim3 threads = block_across(packs);
      const unsigned down =
          std::min<std::int64_t>(ceil_div(rows.active.rows, threads.y * kLoadsInFlight),
                                 resident * gpu_info(ctx.device()).multiprocessors);
      visitor.template operator()<Width>(Grid{dim3(down, blocks_for(packs, threads.x)), threads});
    };
    const auto bits = [](const T* address) { return reinterpret_cast<std::uintptr_t>(address); };
    if ((bits(rows.feats) | bits(rows.grad) | bits(rows.out) | rows.channels * sizeof(T)) % 16 == 0)
      return with.template operator()<16 / sizeof(T)>();
    with.template operator()<1>();
  }
};

}  // namespace voxlace::cuda
