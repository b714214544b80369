#include "backends/cuda/convolution/layer.cuh"

// Half types on GPUs other than Hopper. A warp owns a few output rows and keeps
// their sums in registers. Input rows go from global memory straight into tensor-core operands,
// several steps ahead of their use, and weights come through the L1 cache. Warps never meet.

namespace voxlace::cuda {
namespace {

/// A step multiplies 16 rows by one `Slab` of one tap's input channels.
template <class T, int Slab, int Columns, int Ahead>
struct WarpTile {
  using Element = T;
  static constexpr int kWarps = 4;
  static constexpr int kRows = kGroupRows;
  static constexpr int kColumns = Columns;
  /// A lane holds this many adjacent channels of a row, and the matching weights of a column.
  static constexpr int kLaneChannels = Slab / 4;
  using Operand = Words<kLaneChannels / 2>;

  struct Inputs {
    Operand rows[2];
  };

  /// Walks the steps: slabs within taps.
  struct Cursor {
    int slot = 0;
    int channel = 0;

    __device__ void advance(int depth) {
      channel += Slab;
      if (channel == depth) *this = {slot + 1, 0};
    }
  };

  const Layer<T>& layer;
  TileTaps<kRows>& taps;
  int column;
  int lane = threadIdx.x % kWarp;
  float sums[Columns / 8][4] = {};

  __device__ void load(const Cursor& step, Inputs& inputs) const {
    const int channel = step.channel + lane % 4 * kLaneChannels;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const std::int32_t row = taps.neighbors[step.slot][8 * i + lane / 4];
      Operand& target = inputs.rows[i];
      target = {};
      if (row >= 0 && channel < layer.in_channels) {
        const T* source = layer.feats + std::int64_t{row} * layer.in_channels + channel;
        using Vector = std::conditional_t<Slab == 32, uint4, uint2>;
        target = same_bits<Operand>(__ldcg(reinterpret_cast<const Vector*>(source)));
      }
    }
  }

  __device__ void multiply(const Cursor& step, const Inputs& inputs) {
    const T* slab = layer.weights + taps.kernel_taps[step.slot] * layer.format.tap_size() +
                    std::int64_t{step.channel} * layer.format.columns + column * Slab;
#pragma unroll
    for (int product = 0; product < Columns / 8; ++product) {
      const Operand weights = reinterpret_cast<const Operand*>(slab)[product * kWarp + lane];
#pragma unroll
      for (int k = 0; k < Slab / 8; k += 2) {
        const auto& [upper, lower] = inputs.rows;
        mma<T>(sums[product], {{upper.at[k], lower.at[k], upper.at[k + 1], lower.at[k + 1]}},
               weights.at[k], weights.at[k + 1]);
      }
    }
  }

  __device__ void accumulate(int slots) {
    Inputs ring[Ahead];
    Cursor loading;
    Cursor multiplying;
    const auto refill = [&](Inputs& inputs) {
      if (loading.slot >= slots) return;
      load(loading, inputs);
      loading.advance(layer.format.depth);
    };
#pragma unroll
    for (Inputs& inputs : ring) refill(inputs);
    while (multiplying.slot < slots) {
#pragma unroll
      for (Inputs& inputs : ring) {
        if (multiplying.slot >= slots) break;
        multiply(multiplying, inputs);
        multiplying.advance(layer.format.depth);
        refill(inputs);
      }
    }
  }
};

template <class Tile>
__global__ void __launch_bounds__(Tile::kWarps* kWarp)
    convolve_by_warps(const __grid_constant__ Layer<typename Tile::Element> layer) {
  __shared__ TileTaps<Tile::kRows> taps[Tile::kWarps];
  const TilePlace place(layer.format.columns, Tile::kWarps * Tile::kRows, Tile::kColumns);
  const int warp = threadIdx.x / kWarp;
  const int position = place.position + warp * Tile::kRows;
  await_earlier_kernels();

  const int2 codes = layer.codes_at(position);
  Tile tile{layer, taps[warp], place.column};
  for (int word = 0; word < layer.tiles.words(); ++word) {
    __syncwarp();
    const int slots = taps[warp].template load<kWarp>(layer.tiles, word, position);
    __syncwarp();
    tile.accumulate(slots);
  }
  layer.store_products(codes, place.column, tile.sums);
}

}  // namespace

template <class T>
void warp_forward(const Context& ctx, const Layer<T>& layer) {
  visit_value<16, 32>(layer.format.slab, [&]<int Slab>() {
    visit_value<16, 32, 64>(layer.format.tile_columns, [&]<int Columns>() {
      using Tile = WarpTile<T, Slab, Columns, 4>;
      launch<convolve_by_warps<Tile>>(
          ctx, {tile_count(layer, Tile::kWarps * Tile::kRows, Columns), Tile::kWarps * kWarp},
          layer);
    });
  });
}

template void warp_forward(const Context&, const Layer<Float16>&);
template void warp_forward(const Context&, const Layer<BFloat16>&);

}  // namespace voxlace::cuda
