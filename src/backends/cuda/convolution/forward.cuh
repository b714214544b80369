#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include "backends/cuda/convolution/loader.cuh"
#include "backends/cuda/wgmma.cuh"

// See ring.cuh for the plan of this kernel.

namespace voxlace::cuda {

/// Each lane that reads a stage releases it. Where only the tensor cores read, one speaks for them.
template <class Products>
inline constexpr int kReadingLanes = Products::kSharedRows > kGroupRows ? 1 : kWarp;

/// One warp, which multiplies and stores its part of each tile.
template <class Tile>
class Multiplier {
 public:
  using T = typename Tile::Element;
  using Products = typename Tile::Products;

  __device__ Multiplier(const Layer<T>& layer, const typename Tile::Memory& memory,
                        const typename Tile::Walk& walk)
      : layer_(layer),
        memory_(memory),
        walk_(walk),
        filled_{uniform(shared_address(memory.filled))},
        emptied_{uniform(shared_address(memory.emptied))} {}

  __device__ void run() {
    await_earlier_kernels();
    // Loops that are known to be uniform keep the products' descriptors in uniform registers.
    const int turns = uniform(walk_.count());
    for (int turn = 0; turn < turns; ++turn) {
      int steps = 0;
#pragma unroll 1
      for (int word = 0; word < layer_.tiles.words(); ++word)
        steps += Tile::steps_for(layer_, walk_.next_mask());
      const int position = walk_.position() + top_;
      int2 codes[Products::kTall];
#pragma unroll
      for (int group = 0; group < Products::kTall; ++group)
        codes[group] = layer_.codes_at(position + group * kGroupStep);
      Sums sums = {};
      multiply(uniform(steps), sums);
#pragma unroll
      for (int group = 0; group < Products::kTall; ++group)
        finish(position + group * kGroupStep, codes[group], sums[group]);
    }
  }

 private:
  using Sums = typename Products::Sums;
  static constexpr int kGroupStep = Products::kDown * kGroupRows;

  __device__ void multiply(int steps, Sums& sums) {
    const auto release = [&](int stage) {
      if (stage >= 0 && lane_ < kReadingLanes<Products>) emptied_.at(stage).arrive();
    };
    Products products;
    int held = -1;
#pragma unroll 1
    for (int step = 0; step < steps; ++step, stage_.advance()) {
      // The barrier opens only once the copies have landed in shared memory.
      filled_.at(stage_.index).await(stage_.parity);
      products.add(sums, {inputs_ + stage_.index * unsigned{sizeof(memory_.inputs[0])},
                          weights_ + stage_.index * unsigned{sizeof(memory_.weights[0])}});
      release(Products::kHoldsStage ? held : stage_.index);
      held = stage_.index;
    }
    products.finish(sums);
    if (Products::kHoldsStage) release(held);
  }

  __device__ void finish(int position, const int2& codes,
                         Accumulator<T> (&sums)[Products::kWide][4]) {
    const int column = blockIdx.x * Tile::kColumns + left_;
    if constexpr (Products::kUnscale == 1) {
      layer_.store_products(codes, column, sums);
    } else {
      float poison = 0;
#pragma unroll
      for (int i = 0; i < 4 * Products::kWide; ++i) {
        float& sum = sums[i / 4][i % 4];
        poison = fma(sum, 0.0F, poison);
        sum = fma(sum, Products::kUnscale, sum * 0.0F);
      }
      layer_.store_products(codes, column, sums);
#pragma unroll 1
      for (int i = 0; isnan(poison) && i < 4 * Products::kWide; ++i) {
        layer_.sum_again(position + lane_ / 4 + i % 4 / 2 * 8,
                         column + i / 4 * 8 + lane_ % 4 * 2 + i % 2);
      }
      __syncwarp();
    }
  }

  const Layer<T>& layer_;
  const typename Tile::Memory& memory_;
  typename Tile::Walk walk_;
  const int lane_ = threadIdx.x % kWarp;
  const int top_ = uniform(threadIdx.x / kWarp % Products::kDown) * kGroupRows;
  const int left_ =
      Products::kAcross == 1 ? 0 : threadIdx.x / kWarp / Products::kDown * Products::kWide * 8;
  const std::uint32_t inputs_ =
      uniform(shared_address(memory_.inputs) + (top_ & -Products::kSharedRows) * kLineBytes);
  const std::uint32_t weights_ = uniform(shared_address(memory_.weights) + left_ * kSliceBytes);
  const Barrier filled_;
  const Barrier emptied_;
  RingPlace<Tile::kStages> stage_;
};

template <class Tile>
__global__ void __launch_bounds__(Tile::kThreads, Tile::Products::kResident)
    convolve_tiles(const __grid_constant__ Layer<typename Tile::Element> layer) {
  if constexpr (Tile::Products::kIsBuilt) {
    extern __shared__ __align__(1024) std::byte aligned_memory[];
    auto& memory = *reinterpret_cast<typename Tile::Memory*>(aligned_memory);
    if (threadIdx.x < Tile::kStages) {
      constexpr int kBulkCopies = kHasBulkCopies ? kStageSlices * Tile::kPlanes : 0;
      Barrier{shared_address(memory.filled + threadIdx.x)}.init(Tile::kCrew * kWarp + kBulkCopies);
      Barrier{shared_address(memory.emptied + threadIdx.x)}.init(
          Tile::kMultipliers * kReadingLanes<typename Tile::Products>);
    }
    // The blocks that start last have the shortest tiles, and share a multiprocessor with those
    // that start first. So these get the next shortest.
    const int seat =
        blockIdx.y < layer.first_blocks ? layer.first_blocks - 1 - blockIdx.y : blockIdx.y;
    const typename Tile::Walk walk(
        layer.tiles, make_schedule<Tile::kThreads>(layer.tiles.ranking_of(Tile::kRows),
                                                   layer.tiles.positions / Tile::kRows, seat));
    __syncthreads();
    const int loader = uniform(threadIdx.x / kWarp) - Tile::kMultipliers;
    if (loader >= 0) {
      if constexpr (Tile::Products::kTakesRegisters) give_up_registers<104>();
      Loader<Tile>(layer, memory, walk, loader).run();
    } else {
      if constexpr (Tile::Products::kTakesRegisters) take_registers<200>();
      Multiplier<Tile>(layer, memory, walk).run();
    }
  }
}

/// Each column of tiles has its share of the multiprocessors, and all follow one schedule.
template <class Tile>
void launch_tiles(const Context& ctx, Layer<typename Tile::Element> layer) {
  const int across = static_cast<int>(ceil_div(layer.format.columns, Tile::kColumns));
  Grid grid{{}, Tile::kThreads, sizeof(typename Tile::Memory)};
  const int share = std::max(resident_blocks<convolve_tiles<Tile>>(ctx.device(), grid) / across, 1);
  grid.blocks =
      dim3(across, std::min({layer.tiles.positions / Tile::kRows, Tile::kThreads, share}));
  const unsigned alone = gpu_info(ctx.device()).multiprocessors / across;
  layer.first_blocks = grid.blocks.y > alone ? alone : 0;
  launch<convolve_tiles<Tile>>(ctx, grid, layer);
}

/// About how many cycles a layer takes for each stage of its longest tile. Loading a line takes
/// two. Most tiles are shorter, which also hides some of a last round that is not full.
template <class Tile>
double cost_of(const Layer<typename Tile::Element>& layer, int multiprocessors) {
  // The narrowest layers have their own order of columns.
  if ((Tile::kColumns == 16) != (layer.format.columns == 16)) return INFINITY;
  constexpr int kResident = Tile::Products::kResident;
  const std::int64_t across = ceil_div(layer.format.columns, Tile::kColumns);
  const double tiles = layer.tiles.positions / Tile::kRows;
  const double rounds = tiles / std::max<std::int64_t>(kResident * multiprocessors / across, 1);
  const double sharing =
      std::clamp(1.3 * tiles * across / multiprocessors - 0.3, 1.0, 0.2 + 0.8 * kResident);
  return std::max(0.3 * std::ceil(rounds) + 0.5 * rounds, 1.0) * sharing *
         (Tile::Products::kStageCycles + 2 * (Tile::kRows + Tile::kPlanes * Tile::kColumns));
}

/// No choice among these products changes a bit of the result.
template <class... Choices, class T>
void launch_quickest(const Context& ctx, const Layer<T>& layer) {
  const std::array launchers{launch_tiles<Ring<Choices>>...};
  const int multiprocessors = gpu_info(ctx.device()).multiprocessors;
  const std::array costs{cost_of<Ring<Choices>>(layer, multiprocessors)...};
  launchers[std::ranges::min_element(costs) - costs.begin()](ctx, layer);
}

}  // namespace voxlace::cuda
