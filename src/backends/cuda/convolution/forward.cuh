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
      if (sizeof(T) > 2 || layer_.weights.by_input) {
        multiply<true>(uniform(steps), sums);
      } else if constexpr (sizeof(T) == 2) {
        multiply<false>(uniform(steps), sums);
      }
#pragma unroll
      for (int group = 0; group < Products::kTall; ++group)
        finish(position + group * kGroupStep, codes[group], sums[group]);
    }
  }

 private:
  using Sums = typename Products::Sums;
  static constexpr int kGroupStep = Products::kDown * kGroupRows;

  template <bool ByInput>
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
      products.add(sums,
                   Stage<ByInput>{inputs_ + stage_.index * unsigned{sizeof(memory_.inputs[0])},
                                  weights_ + stage_.index * unsigned{sizeof(memory_.weights[0])},
                                  layer_.box_slices > 0 ? layer_.box_slices : kStageSlices});
      release(Products::kHoldsStage ? held : stage_.index);
      held = stage_.index;
    }
    products.finish(sums);
    if (Products::kHoldsStage) release(held);
  }

  __device__ void finish(int position, const int2& codes,
                         Accumulator<T> (&sums)[Products::kWide][4]) {
    const int column = blockIdx.x * Tile::kColumns + Products::left();
    if constexpr (Products::kUnscale == 1) {
      layer_.results.store_products(codes, column, sums);
    } else {
      float poison = 0;
#pragma unroll
      for (int i = 0; i < 4 * Products::kWide; ++i) {
        float& sum = sums[i / 4][i % 4];
        poison = fma(sum, 0.0F, poison);
        sum = fma(sum, Products::kUnscale, sum * 0.0F);
      }
      layer_.results.store_products(codes, column, sums);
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
  const std::uint32_t inputs_ =
      uniform(shared_address(memory_.inputs) + (top_ & -Products::kSharedRows) * kLineBytes);
  const std::uint32_t weights_ = uniform(shared_address(memory_.weights));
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
      Barrier{shared_address(memory.filled + threadIdx.x)}.init(Tile::kCrew * kWarp);
      Barrier{shared_address(memory.emptied + threadIdx.x)}.init(
          Tile::kMultipliers * kReadingLanes<typename Tile::Products>);
    }
    if constexpr (Tile::Products::kTakesBoxes) {
      if (threadIdx.x == kWarp && layer.box_slices > 0) layer.map.prefetch();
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
      if constexpr (!Tile::kIsRagged) {
        Loader<Tile, 16>(layer, memory, walk, loader).run();
      } else if (layer.piece_bytes == 8) {
        Loader<Tile, 8>(layer, memory, walk, loader).run();
      } else {
        Loader<Tile, 4>(layer, memory, walk, loader).run();
      }
    } else {
      if constexpr (Tile::Products::kTakesRegisters) take_registers<200>();
      Multiplier<Tile>(layer, memory, walk).run();
    }
  }
}

/// Each column of tiles has its share of the multiprocessors, and all follow one schedule.
template <class Tile>
void launch_tiles(const Context& ctx, const Layer<typename Tile::Element>& given) {
  auto layer = given;
  const int across = static_cast<int>(ceil_div(layer.results.channels, Tile::kColumns));
  Grid grid{{}, Tile::kThreads, sizeof(typename Tile::Memory)};
  const int share = std::max(resident_blocks<convolve_tiles<Tile>>(ctx.device(), grid) / across, 1);
  grid.blocks =
      dim3(across, std::min({layer.tiles.positions / Tile::kRows, Tile::kThreads, share}));
  const unsigned alone = gpu_info(ctx.device()).multiprocessors / across;
  layer.first_blocks = grid.blocks.y > alone ? alone : 0;
  map_weights<Tile>(ctx, layer);
  launch<convolve_tiles<Tile>>(ctx, grid, layer);
}

/// About how many cycles a layer takes for each stage of a tile that has every tap. The longest
/// tile sets the time of a small scene, and the average one that of a large scene. The host does
/// not know how many taps the average one has, so the constants are a fit to scans and surfaces.
template <class Tile>
double cost_of(const Layer<typename Tile::Element>& layer, int multiprocessors) {
  if (Tile::kColumns == 16 && layer.results.channels > 16) return INFINITY;
  constexpr int kOthers = Tile::Products::kResident - 1;
  const std::int64_t across = ceil_div(layer.results.channels, Tile::kColumns);
  const double tiles = layer.tiles.positions / Tile::kRows;
  const double rounds = tiles / std::max<std::int64_t>((1 + kOthers) * multiprocessors / across, 1);
  const double longest =
      1 + 0.2 * kOthers * std::clamp(tiles * across / multiprocessors - 1, 0., 1.);
  const double average = rounds * (1 + 0.7 * kOthers) / 2;
  return std::sqrt(longest * longest + average * average) *
         (Tile::Products::kStageCycles + 3 * (Tile::kRows + Tile::kPlanes * Tile::kColumns) + 200);
}

/// No choice among these products changes a bit of the result.
template <bool IsRagged, class... Choices, class T>
void launch_quickest(const Context& ctx, const Layer<T>& layer) {
  const std::array launchers{launch_tiles<Ring<Choices, IsRagged>>...};
  const int multiprocessors = gpu_info(ctx.device()).multiprocessors;
  const std::array costs{cost_of<Ring<Choices, IsRagged>>(layer, multiprocessors)...};
  launchers[std::ranges::min_element(costs) - costs.begin()](ctx, layer);
}

}  // namespace voxlace::cuda
