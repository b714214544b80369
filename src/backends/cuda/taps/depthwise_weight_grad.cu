#include "backends/cuda/for_each.cuh"
#include "backends/cuda/lanes.cuh"
#include "backends/cuda/taps/depthwise_weight_grad.cuh"
#include "backends/cuda/tiles.cuh"
#include "core/arithmetic.h"

// A block sums one slice of one tap's pairs, and a second launch adds each tap's slices in order.

namespace voxlace::cuda {
namespace {

constexpr std::int64_t kMostSlices = 256;
constexpr std::int64_t kShortestSlice = 512;

template <class Sum>
struct Slices {
  Pairs pairs;
  std::int32_t length;
  std::int32_t count;
  unsigned channels;
  /// (taps, count, channels). Written only for slices that have pairs.
  Sum* sums;

  __device__ Sum* sums_of(int tap, int slice) const {
    return sums + (std::int64_t{tap} * count + slice) * channels;
  }
};

template <class T>
struct Job {
  Slices<Accumulator<T>> slices;
  const T* fine;
  const T* coarse;
};

template <class T, int Width>
__global__ void __launch_bounds__(kLaneThreads, kResidentBlocks)
    sum_slice(const __grid_constant__ Job<T> job) {
  using Sum = Accumulator<T>;
  __shared__ Sum shared[Width][kLaneThreads];
  const Slices<Sum>& slices = job.slices;
  const int tap = blockIdx.y;
  const unsigned col = (blockIdx.z * blockDim.x + threadIdx.x) * Width;
  const int height = blockDim.y;
  const int begin = blockIdx.x * slices.length;
  await_earlier_kernels();
  const int end = min(slices.pairs.counts[tap], begin + slices.length);
  if (begin >= end) return;

  const int2* ends = slices.pairs.ends + std::int64_t{tap} * slices.pairs.capacity;
  Sum sums[Width] = {};
  for (int first = begin + threadIdx.y; first < end && col < slices.channels;
       first += kLoadsInFlight * height) {
    int2 rows[kLoadsInFlight];
    Pack<T, Width> fine[kLoadsInFlight];
    Pack<T, Width> coarse[kLoadsInFlight];
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i)
      rows[i] = first + i * height < end ? ends[first + i * height] : int2{-1, -1};
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      fine[i] = load_row<Width>(job.fine + col, rows[i].x, slices.channels, T{});
      coarse[i] = load_row<Width>(job.coarse + col, rows[i].y, slices.channels, T{});
    }
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
#pragma unroll
      for (int c = 0; c < Width; ++c)
        sums[c] = fma(static_cast<Sum>(fine[i].at[c]), static_cast<Sum>(coarse[i].at[c]), sums[c]);
    }
  }

#pragma unroll
  for (int c = 0; c < Width; ++c) shared[c][threadIdx.y * blockDim.x + threadIdx.x] = sums[c];
  __syncthreads();
  for (int c = threadIdx.y; c < Width && col < slices.channels; c += height) {
    Sum total = 0;
    for (int y = 0; y < height; ++y) total += shared[c][y * blockDim.x + threadIdx.x];
    slices.sums_of(tap, blockIdx.x)[col + c] = total;
  }
}

template <class Sum>
struct AddSlices {
  Slices<Sum> slices;
  Sum* out;

  __device__ void operator()(std::int64_t i) const {
    const auto at = static_cast<unsigned>(i);
    const int tap = at / slices.channels;
    const int filled = (slices.pairs.counts[tap] + slices.length - 1) / slices.length;
    Sum total = 0;
#pragma unroll 16
    for (int slice = 0; slice < filled; ++slice)
      total += slices.sums_of(tap, slice)[at % slices.channels];
    out[i] = total;
  }
};

}  // namespace

void depthwise_weight_grad(const Context& ctx, const KernelRelation& relation, const Array& feats,
                           const Array& grad, const Array& out) {
  const Pairs pairs = pairs_of(ctx, relation);
  const std::int64_t length = std::max(kShortestSlice, ceil_div(pairs.capacity, kMostSlices));
  const std::int64_t count = ceil_div(pairs.capacity, length);
  const Array partial = ctx.empty({pairs.taps, count, out.cols()}, out.dtype());
  const Array& fine = relation.fine_to_coarse() ? feats : grad;
  const Array& coarse = relation.fine_to_coarse() ? grad : feats;
  visit_packs(fine, {&coarse}, [&]<class T, int Width>() {
    using Sum = Accumulator<T>;
    const Slices<Sum> slices{pairs, static_cast<std::int32_t>(length),
                             static_cast<std::int32_t>(count), static_cast<unsigned>(out.cols()),
                             partial.data<Sum>()};
    const dim3 threads = block_across(out.cols() / Width);
    const dim3 blocks(slices.count, pairs.taps, blocks_for(out.cols() / Width, threads.x));
    launch<sum_slice<T, Width>>(ctx, {blocks, threads},
                                Job<T>{slices, fine.data<T>(), coarse.data<T>()});
    for_each(ctx, out.size(), AddSlices<Sum>{slices, out.data<Sum>()});
  });
}

}  // namespace voxlace::cuda
