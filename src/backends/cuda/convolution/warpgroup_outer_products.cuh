#pragma once

#include "backends/cuda/convolution/outer_products.cuh"
#include "backends/cuda/wgmma.cuh"

// Outer products on Hopper, where a warpgroup has 64 input channels.

namespace voxlace::cuda {

template <int Tiles, class Meanwhile>
__device__ void await_meanwhile(float (&sums)[Tiles][4], const Meanwhile& meanwhile) {
  commit_products();
  meanwhile();
  await_products<0>();
  pin(sums);
}

template <class T, int Height, int Width, int Depth>
struct WarpgroupTeam : OuterProducts<T, Height, Width, Depth> {
  static constexpr int kSplits = 1;
  static constexpr int kThreads = Height / kWarpgroupRows * kWarpgroup;
  static constexpr bool kIsForHopper = true;
  static constexpr int split = 0;

  /// The first of this lane's two input channels, which are 8 apart.
  unsigned row = threadIdx.x / kWarp * 16 + threadIdx.x % kWarp / 4;
  float sums[Width / 8][4] = {};

  template <class Visitor>
  __device__ void for_each_sum(const Visitor& visit) const {
#pragma unroll
    for (int i = 0; i < Width / 4; ++i) {
      const float* two = sums[i / 2] + i % 2 * 2;
      visit(row + i % 2 * 8, i / 2 * 8 + threadIdx.x % 4 * 2, Pack<float, 2>{{two[0], two[1]}});
    }
  }
};

/// Half types, with both operands read from the stage.
template <class T, int Height, int Width, int Depth>
struct HalfWarpgroupProducts : WarpgroupTeam<T, Height, Width, Depth> {
  using Team = typename HalfWarpgroupProducts::WarpgroupTeam;

  unsigned panel = uniform(threadIdx.x / kWarpgroup);

  __device__ static void publish() { publish_tiles(); }

  template <class Meanwhile>
  __device__ void add(const typename Team::Stage& stage, typename Team::Scratch& /*scratch*/,
                      const Meanwhile& meanwhile) {
    constexpr int kPanelBytes = Depth * kLineBytes;
    const std::uint64_t inputs =
        tile_descriptor(shared_address(&stage.inputs) + panel * kPanelBytes, kPanelBytes);
    const std::uint64_t grads = tile_descriptor(shared_address(&stage.grads), kPanelBytes);
    begin_products();
#pragma unroll
    for (int pair = 0; pair < Depth; pair += 16)
      wgmma<T, true, true>(this->sums, inputs + pair * kLineChunks, grads + pair * kLineChunks);
    await_meanwhile(this->sums, meanwhile);
  }
};

/// float32, which the tensor cores cannot read across lines. So the block prepares the gradients
/// into a line of 32 pairs for each channel, and each warp its inputs into registers. A slice has
/// its even pairs first, which keeps the lanes on different banks.
template <class Arithmetic, int Height, int Width>
struct FloatWarpgroupProducts : WarpgroupTeam<float, Height, Width, kLineBytes / 4> {
  using Team = typename FloatWarpgroupProducts::WarpgroupTeam;
  using Operand = typename Arithmetic::Operand;
  static constexpr float kUnscale = Arithmetic::kUnscale;
  static constexpr int kPlanes = sizeof(Operand) / sizeof(Words<4>);
  static constexpr int kSlices = kLineBytes / kSliceBytes;

  struct alignas(1024) Scratch {
    Words<4> planes[kPlanes][Width * kLineChunks];
  };

  template <class Meanwhile>
  __device__ void add(const typename Team::Stage& stage, Scratch& scratch,
                      const Meanwhile& meanwhile) {
    transpose(stage.grads, scratch);
    publish_tiles();
    Operand inputs[kSlices];
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
      Words<4> words;
#pragma unroll
      for (int i = 0; i < 4; ++i)
        words.at[i] = stage.inputs.template load<std::uint32_t>(
            8 * slice + threadIdx.x % 4 * 2 + i / 2, this->row + i % 2 * 8);
      inputs[slice] = Arithmetic::prepare(words);
    }
    __syncthreads();
    const auto grads = [&](int slice, int plane) {
      return tile_descriptor(shared_address(scratch.planes[plane])) + 2 * slice;
    };
    begin_products();
    if constexpr (kPlanes == 1) {
#pragma unroll
      for (int slice = 0; slice < kSlices; ++slice)
        wgmma_tf32(this->sums, inputs[slice], grads(slice, 0));
      await_meanwhile(this->sums, meanwhile);
    } else {
      float product[Width / 8][4];
      ThreeProducts::start(product, inputs, grads);
      await_meanwhile(product, meanwhile);
#pragma unroll
      for (int i = 0; i < Width / 2; ++i) this->sums[i / 4][i % 4] += product[i / 4][i % 4];
    }
  }

 private:
  template <class Rows>
  __device__ static void transpose(const Rows& grads, Scratch& scratch) {
    const unsigned channel = threadIdx.x % Width;
#pragma unroll
    for (int first = 0; first < kLineChunks; first += Team::kThreads / Width) {
      const unsigned chunk = first + threadIdx.x / Width;
      Words<4> words;
#pragma unroll
      for (int i = 0; i < 4; ++i)
        words.at[i] =
            grads.template load<std::uint32_t>(chunk / 2 * 8 + 2 * i + chunk % 2, channel);
      const auto planes = same_bits<Pack<Words<4>, kPlanes>>(Arithmetic::prepare(words));
#pragma unroll
      for (int plane = 0; plane < kPlanes; ++plane)
        scratch.planes[plane][swizzled(channel, chunk) / 16] = planes.at[plane];
    }
  }
};

}  // namespace voxlace::cuda
