#pragma once

#include <algorithm>
#include <numeric>

#include "backends/cuda/convolution/outer_products.cuh"
#include "backends/cuda/convolution/teams.cuh"

// A worker has a block for each tile of a tap's weights. The workers of a tap take turns along its
// list, so all of them sweep the scene together and find each other's rows in the L2 cache. A lone
// worker writes the result. A second launch adds up the others' parts in order.

namespace voxlace::cuda {

template <class Sum>
struct alignas(16) Four {
  Sum at[4];

  __device__ void add(const Four& other) {
#pragma unroll
    for (int i = 0; i < 4; ++i) at[i] += other.at[i];
  }
};

template <class T>
struct Gradient {
  using Sum = Accumulator<T>;

  Teams teams;
  bool fine_to_coarse;
  const T* feats;
  const T* grad;
  /// Multiples of kChunk<T>.
  int in_channels;
  int out_channels;
  /// (taps, rows, columns), of `Sum` or of `T`.
  void* out;
  bool is_rounded;
  int rows;
  int columns;
  /// (workers, rows, fours)
  Four<Sum>* parts;

  __host__ __device__ int fours() const { return (columns + 3) / 4; }

  __device__ void store(int tap, int row, int four, const Four<Sum>& sums) const {
    const std::int64_t first = (std::int64_t{tap} * rows + row) * columns + 4 * four;
    const auto write = [&]<class Out>(Out* target) {
      if (columns % 4 == 0 && sizeof(Out) < 8) {
        *reinterpret_cast<Pack<Out, 4>*>(target) = rounded_pack<Out>(sums.at);
        return;
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (4 * four + i < columns) target[i] = rounded<Out>(sums.at[i]);
      }
    };
    if (is_rounded) return write(static_cast<T*>(out) + first);
    write(static_cast<Sum*>(out) + first);
  }
};

/// One block's share of a tap's pairs and channels.
template <class Products, int Stages>
struct Worker {
  using T = typename Products::Element;
  using Sum = Accumulator<T>;
  static constexpr int kDepth = Products::kDepth;
  /// Adjacent lanes that copy one row.
  static constexpr int kRowLanes =
      std::gcd(std::gcd(Products::kHeight, Products::kWidth) / kChunk<T>,
               std::max(Products::kThreads / kDepth, 8));
  static constexpr int kPassPairs = Products::kThreads / kRowLanes;
  static_assert(kDepth % kPassPairs == 0);

  struct Memory {
    typename Products::Stage stages[Stages];
    [[no_unique_address]] typename Products::Scratch scratch;
    /// Pairs are fetched as far ahead of their rows as rows are of their products.
    alignas(16) int2 ends[2 * Stages][kDepth];
  };

  /// The sums leave through the stages' memory, in as many bands of rows as that takes.
  using SumRow = Sum[Products::kWidth + 8];
  static constexpr int kBandRows = sizeof(SumRow) * Products::kHeight <= sizeof(Memory::stages)
                                       ? Products::kHeight
                                       : Products::kHeight / 2;
  static_assert(sizeof(SumRow) * kBandRows <= sizeof(Memory::stages));

  const Gradient<T>& job;
  Memory& memory;
  int number;
  Teams::Place own;
  int top;
  int left;
  int count = job.teams.pairs.counts[own.tap];
  const int2* pairs = job.teams.pairs.ends + std::int64_t{own.tap} * job.teams.pairs.capacity;

  __device__ int steps() const {
    return ((count + kDepth - 1) / kDepth - own.turn + own.team_size - 1) / own.team_size;
  }
  __device__ std::int64_t first_pair(unsigned step) const {
    return (std::int64_t{step} * own.team_size + own.turn) * kDepth;
  }
  /// The input row and the output row.
  __device__ int2 rows_of(int2 ends) const {
    return job.fine_to_coarse ? ends : int2{ends.y, ends.x};
  }

  __device__ void load_ends(unsigned step) const {
    const std::int64_t pair = first_pair(step) + 2 * threadIdx.x;
    if (2 * threadIdx.x >= kDepth || pair >= count) return;
    copy_async(shared_address(&memory.ends[step % (2 * Stages)][2 * threadIdx.x]), pairs + pair);
  }

  template <int Side, class Rows>
  __device__ static void load_row(const Rows& target, unsigned pair, bool is_real, const T* source,
                                  unsigned row, int first, int channels) {
    const unsigned lane = threadIdx.x % kRowLanes;
    const int channel = first + lane * kChunk<T>;
    const auto* chunks =
        static_cast<const uint4*>(row_address(source + channel, row, channels * sizeof(T)));
    const int real_chunks = is_real ? (channels - channel) / kChunk<T> : 0;
#pragma unroll
    for (int chunk = 0; chunk < Side / kChunk<T>; chunk += kRowLanes)
      copy_async(target.address(pair, chunk + lane), chunks + chunk, chunk < real_chunks);
  }

  __device__ void load_rows(unsigned step, int stage) const {
    const auto real_pairs = static_cast<int>(count - first_pair(step));
    const unsigned first = threadIdx.x / kRowLanes;
    int2 rows[kDepth / kPassPairs];
#pragma unroll
    for (int pass = 0; pass < kDepth / kPassPairs; ++pass)
      rows[pass] = rows_of(memory.ends[step % (2 * Stages)][first + pass * kPassPairs]);
#pragma unroll
    for (int pass = 0; pass < kDepth / kPassPairs; ++pass) {
      const int pair = first + pass * kPassPairs;
      load_row<Products::kHeight>(memory.stages[stage].inputs, pair, pair < real_pairs, job.feats,
                                  rows[pass].x, top, job.in_channels);
      load_row<Products::kWidth>(memory.stages[stage].grads, pair, pair < real_pairs, job.grad,
                                 rows[pass].y, left, job.out_channels);
    }
  }

  /// A ring of stages, whose copies start `Stages` - 1 steps before their products.
  __device__ void sum(Products& products) const {
#pragma unroll
    for (int step = 0; step < Stages - 1; ++step) load_ends(step);
    commit_copies();
    await_copies<0>();
    __syncthreads();
    await_earlier_kernels();
    const int all = steps();
    const auto load = [&](int step, int stage) {
      if (step < all) {
        load_rows(step, stage);
        load_ends(step + Stages - 1);
      }
      commit_copies();
    };
#pragma unroll 1
    for (int step = 0; step < Stages - 1; ++step) load(step, step);
    for (int step = 0, stage = 0, idle = Stages - 1; step < all; ++step) {
      await_copies<Stages - 2>();
      products.publish();
      __syncthreads();
      products.add(memory.stages[stage], memory.scratch, [&] { load(step + Stages - 1, idle); });
      idle = stage;
      stage = stage + 1 == Stages ? 0 : stage + 1;
    }
    await_copies<0>();
  }

  /// One of this block's sums, with plain arithmetic.
  __device__ Sum sum_again(int in, int out) const {
    Sum sum = 0;
#pragma unroll 1
    for (int step = 0; step < steps() && !isnan(sum); ++step) {
      const std::int64_t end =
          min(first_pair(step + 1) - (own.team_size - 1) * kDepth, std::int64_t{count});
#pragma unroll 4
      for (std::int64_t pair = first_pair(step); pair < end; ++pair) {
        const int2 rows = rows_of(pairs[pair]);
        sum = fma(job.feats[std::int64_t{rows.x} * job.in_channels + in],
                  job.grad[std::int64_t{rows.y} * job.out_channels + out], sum);
      }
    }
    return sum;
  }

  __device__ void store(const Products& products) const {
    using Two = Pack<Sum, 2>;
    auto* band = reinterpret_cast<SumRow*>(memory.stages);
#pragma unroll 1
    for (int first = 0; first < Products::kHeight; first += kBandRows) {
#pragma unroll 1
      for (int split = 0; split < Products::kSplits; ++split) {
        __syncthreads();
        if (split != products.split) continue;
        products.for_each_sum([&](int row, int column, Two sums) {
          if (kBandRows < Products::kHeight && (row < first || row >= first + kBandRows)) return;
          auto& kept = reinterpret_cast<Two&>(band[row - first][column]);
          if (split > 0) sums = {{kept.at[0] + sums.at[0], kept.at[1] + sums.at[1]}};
          kept = sums;
        });
      }
      __syncthreads();
      constexpr int kFours = Products::kWidth / 4;
#pragma unroll 2
      for (unsigned i = threadIdx.x; i < kBandRows * kFours; i += Products::kThreads) {
        const int row = top + first + i / kFours;
        const int four = left / 4 + i % kFours;
        if (row < job.rows && four < job.fours())
          store(row, four, reinterpret_cast<Four<Sum>*>(band[i / kFours])[i % kFours]);
      }
    }
  }

  /// `sums` is in shared memory, where it can be indexed in a loop.
  __device__ void store(int row, int four, Four<Sum>& sums) const {
    if constexpr (Products::kUnscale != 1) {
#pragma unroll 1
      for (int i = 0; i < 4; ++i) {
        sums.at[i] =
            isfinite(sums.at[i]) ? sums.at[i] * Products::kUnscale : sum_again(row, 4 * four + i);
      }
    }
    if (own.team_size == 1) return job.store(own.tap, row, four, Four<Sum>(sums));
    job.parts[(std::int64_t{number} * job.rows + row) * job.fours() + four] = sums;
  }
};

template <class Products, int Stages, int Resident>
__global__ void __launch_bounds__(Products::kThreads, Resident)
    sum_pairs(const __grid_constant__ Gradient<typename Products::Element> job) {
  if constexpr (kHasWgmma || !Products::kIsForHopper) {
    using Own = Worker<Products, Stages>;
    extern __shared__ __align__(1024) std::byte aligned_memory[];
    const unsigned across = (job.columns + Products::kWidth - 1) / Products::kWidth;
    const unsigned tiles = (job.rows + Products::kHeight - 1) / Products::kHeight * across;
    const int number = blockIdx.x / tiles;
    const Teams::Place place = job.teams.place_of(number);
    if (place.tap < 0) return await_earlier_kernels();
    const Own worker{job,
                     *reinterpret_cast<typename Own::Memory*>(aligned_memory),
                     number,
                     place,
                     static_cast<int>(blockIdx.x % tiles / across) * Products::kHeight,
                     static_cast<int>(blockIdx.x % across) * Products::kWidth};
    Products products;
    worker.sum(products);
    worker.store(products);
    if (job.teams.table != nullptr && threadIdx.x == 0 && blockIdx.x % tiles == 0 &&
        place.turn == 0)
      job.teams.table[place.tap] = {number, place.team_size};
  }
}

inline constexpr int kTotalThreads = 256;

/// A thread has four adjacent weights of one tap, and every `blockDim.y`-th of its workers.
template <class T>
__global__ void __launch_bounds__(kTotalThreads)
    add_parts(const __grid_constant__ Gradient<T> job) {
  using Sums = Four<Accumulator<T>>;
  __shared__ Sums shares[kTotalThreads];
  const unsigned fours = job.rows * job.fours();
  const unsigned own = blockIdx.x * blockDim.x + threadIdx.x;
  await_earlier_kernels();
  const int2 team = job.teams.table[blockIdx.y];
  if (team.y == 1) return;
  Sums total{};
#pragma unroll 8
  for (int turn = threadIdx.y; turn < team.y && own < fours; turn += blockDim.y)
    total.add(job.parts[std::int64_t{team.x + turn} * fours + own]);
  shares[threadIdx.y * blockDim.x + threadIdx.x] = total;
  __syncthreads();
  if (threadIdx.y > 0 || own >= fours) return;
  for (unsigned share = 1; share < blockDim.y; ++share)
    total.add(shares[share * blockDim.x + threadIdx.x]);
  job.store(blockIdx.y, own / job.fours(), own % job.fours(), total);
}

/// `Resident` blocks share a multiprocessor.
template <class Products, int Stages, int Resident>
struct GradientTile {
  using T = typename Products::Element;
  static constexpr int kHeight = Products::kHeight;
  static constexpr int kWidth = Products::kWidth;

  static void launch_for(const Context& ctx, Gradient<T> job) {
    constexpr auto kKernel = sum_pairs<Products, Stages, Resident>;
    Grid grid{{}, Products::kThreads, sizeof(typename Worker<Products, Stages>::Memory)};
    static_assert(Products::kIsForHopper ||
                  sizeof(typename Worker<Products, Stages>::Memory) <= kLeastSharedBytes);
    const int resident = resident_blocks<kKernel>(ctx.device(), grid);
    const auto tiles =
        static_cast<int>(ceil_div(job.rows, kHeight) * ceil_div(job.columns, kWidth));
    Teams& teams = job.teams;
    const int taps = teams.pairs.taps;
    teams.fewest_pairs = std::max(4 * Products::kDepth, 4 * kHeight * kWidth / (kHeight + kWidth));
    // Whole waves of blocks, with two workers for the average tap. But parts cost more than idle
    // multiprocessors do, where the taps alone fill a wave and are short.
    const std::int64_t waves = ceil_div(std::int64_t{2} * taps * tiles, resident);
    teams.workers = static_cast<int>(waves * resident / tiles);
    if (waves > 1 && (teams.pairs.capacity <= 16 * teams.fewest_pairs || 4 * tiles >= resident))
      teams.workers = taps;

    const std::int64_t fours = std::int64_t{job.rows} * job.fours();
    Array scratch;
    if (teams.workers > taps) {
      scratch = ctx.empty({4 * teams.workers * fours + 2 * taps}, dtype_of<Accumulator<T>>());
      job.parts = static_cast<decltype(job.parts)>(scratch.address());
      teams.table = reinterpret_cast<int2*>(job.parts + teams.workers * fours);
    }
    grid.blocks = static_cast<unsigned>(teams.workers * tiles);
    launch<kKernel>(ctx, grid, job);
    if (!scratch.defined()) return;
    // Few weights leave threads to spare, which then share the workers.
    const unsigned across = fours <= 256 ? 16 : fours <= 4096 ? 64 : kTotalThreads;
    launch<add_parts<T>>(
        ctx, {dim3(blocks_for(fours, across), taps), dim3(across, kTotalThreads / across)}, job);
  }
};

}  // namespace voxlace::cuda
