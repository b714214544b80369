#pragma once

#include <algorithm>

#include "backends/cuda/convolution/layer.cuh"

// The ways for a block to add up input^T @ grad over a stage of pairs, for `Height` x `Width`
// channels. Where those are too few to occupy the block, `kSplits` teams each take a share of the
// pairs. `add` calls `meanwhile` where that costs least, and `for_each_sum` calls
// `visit(row, column, sums of two adjacent columns)`.

namespace voxlace::cuda {

/// A row of `Side` channels for each pair, with its chunks permuted as in `swizzled` lines. Rows
/// longer than a line are cut into panels, as warpgroups read them.
template <class T, int Side, int Depth>
struct alignas(1024) PairRows {
  static constexpr unsigned kChunks = std::min(Side / kChunk<T>, kLineChunks);
  static constexpr unsigned kPanelBytes = Depth * kChunks * 16;

  T values[Depth * Side];

  __device__ std::uint32_t address(unsigned pair, unsigned chunk) const {
    const unsigned line = pair * kChunks / kLineChunks;
    return shared_address(values) + chunk / kChunks * kPanelBytes +
           (pair * kChunks + (chunk ^ line) % kChunks) * 16;
  }

  template <class Values>
  __device__ Values load(unsigned pair, unsigned channel) const {
    return load_shared<Values>(address(pair, channel / kChunk<T>) +
                               channel % kChunk<T> * sizeof(T));
  }
};

template <class T, int Height, int Width, int Depth>
struct OuterProducts {
  using Element = T;
  static constexpr int kHeight = Height;
  static constexpr int kWidth = Width;
  static constexpr int kDepth = Depth;
  static constexpr bool kIsForHopper = false;
  static constexpr float kUnscale = 1;

  struct Stage {
    PairRows<T, Height, Depth> inputs;
    PairRows<T, Width, Depth> grads;
  };

  /// Shared memory of its own, beside the stages.
  struct Scratch {};

  __device__ static void publish() {}
};

/// On tensor cores, a team is `Down` x `Across` warps.
template <class T, int Height, int Width, int Down, int Across, int Splits, int Depth>
struct WarpTeams : OuterProducts<T, Height, Width, Depth> {
  static constexpr int kSplits = Splits;
  static constexpr int kThreads = Down * Across * Splits * kWarp;
  static constexpr int kTall = Height / Down / 16;
  static constexpr int kWide = Width / Across / 8;

  unsigned lane = threadIdx.x % kWarp;
  unsigned split = threadIdx.x / kWarp / (Down * Across) % Splits;
  unsigned top = threadIdx.x / kWarp / Across % Down * (Height / Down);
  unsigned left = threadIdx.x / kWarp % Across * (Width / Across);
  float sums[kTall][kWide][4] = {};
};

template <class T, int Height, int Width, int Down, int Across, int Splits, int Depth>
struct HalfOuterProducts : WarpTeams<T, Height, Width, Down, Across, Splits, Depth> {
  using Teams = typename HalfOuterProducts::WarpTeams;
  using Teams::kTall, Teams::kWide, Teams::lane, Teams::left, Teams::split, Teams::sums, Teams::top;

  template <class Meanwhile>
  __device__ void add(const typename Teams::Stage& stage, typename Teams::Scratch& /*scratch*/,
                      const Meanwhile& meanwhile) {
#pragma unroll
    for (int first = 0; first < Depth; first += 16 * Splits) {
      const unsigned pair = first + 16 * split + lane % 8;
      Words<4> inputs[kTall];
      Words<4> grads[kWide / 2];
#pragma unroll
      for (int m = 0; m < kTall; ++m)
        inputs[m] = load_transposed(
            stage.inputs.address(pair + lane / 16 * 8, top / 8 + 2 * m + lane / 8 % 2));
#pragma unroll
      for (int n = 0; n < kWide / 2; ++n)
        grads[n] = load_transposed(
            stage.grads.address(pair + lane / 8 % 2 * 8, left / 8 + 2 * n + lane / 16));
      if (first == 0) meanwhile();
#pragma unroll
      for (int i = 0; i < kTall * kWide; ++i)
        multiply<T>(sums[i / kWide][i % kWide], inputs[i / kWide], grads[i % kWide / 2], i % 2);
    }
  }

  template <class Visitor>
  __device__ void for_each_sum(const Visitor& visit) const {
#pragma unroll
    for (int m = 0; m < 2 * kTall; ++m) {
#pragma unroll
      for (int n = 0; n < kWide; ++n) {
        const float* two = sums[m / 2][n] + m % 2 * 2;
        visit(top + 8 * m + lane / 4, left + 8 * n + lane % 4 * 2,
              Pack<float, 2>{{two[0], two[1]}});
      }
    }
  }
};

/// float32 on tensor cores. Any order of the pairs and channels will do, so a lane reads four
/// adjacent channels of two adjacent pairs, and each goes to another product.
template <class Arithmetic, int Height, int Width, int Down, int Across, int Splits, int Depth>
struct FloatOuterProducts : WarpTeams<float, Height, Width, Down, Across, Splits, Depth> {
  using Teams = typename FloatOuterProducts::WarpTeams;
  using Teams::kTall, Teams::kWide, Teams::lane, Teams::left, Teams::split, Teams::sums, Teams::top;
  static constexpr float kUnscale = Arithmetic::kUnscale;

  template <class Meanwhile>
  __device__ void add(const typename Teams::Stage& stage, typename Teams::Scratch& /*scratch*/,
                      const Meanwhile& meanwhile) {
    meanwhile();
#pragma unroll
    for (int first = 0; first < Depth; first += 16 * Splits) {
      // Two products deep, which `Arithmetic` may sum before it adds them.
      typename Arithmetic::Operand grads[kWide / 2][2];
#pragma unroll
      for (int i = 0; i < kWide / 2; ++i) {
        const auto [even, odd] = load(stage.grads, first + i % 2 * 8, left + i / 2 * 32);
#pragma unroll
        for (int j = 0; j < 4; j += 2)
          grads[i / 2 * 2 + j / 2][i % 2] =
              Arithmetic::prepare({{even.at[j], odd.at[j], even.at[j + 1], odd.at[j + 1]}});
      }
#pragma unroll
      for (int m = 0; m < kTall; m += 2) {
        const TwoPairs read[2] = {load(stage.inputs, first, top + 16 * m),
                                  load(stage.inputs, first + 8, top + 16 * m)};
#pragma unroll
        for (int j = 0; j < 4; j += 2) {
          typename Arithmetic::Operand inputs[2];
#pragma unroll
          for (int k = 0; k < 2; ++k) {
            const auto& [even, odd] = read[k];
            inputs[k] =
                Arithmetic::prepare({{even.at[j], even.at[j + 1], odd.at[j], odd.at[j + 1]}});
          }
#pragma unroll
          for (int n = 0; n < kWide; ++n)
            Arithmetic::add(sums[m + j / 2][n], inputs, grads[n / 2], n % 2);
        }
      }
    }
  }

  template <class Visitor>
  __device__ void for_each_sum(const Visitor& visit) const {
#pragma unroll
    for (int m = 0; m < 2 * kTall; ++m) {
#pragma unroll
      for (int n = 0; n < kWide; ++n) {
        const int product = n / 4 * 4 + n % 2 * 2;
        const int own = m % 2 * 2 + n / 2 % 2;
        visit(top + m / 4 * 32 + lane / 4 * 4 + m % 4, left + n / 4 * 32 + lane % 4 * 8 + n % 4 * 2,
              Pack<float, 2>{{sums[m / 2][product][own], sums[m / 2][product + 1][own]}});
      }
    }
  }

 private:
  struct TwoPairs {
    Words<4> even;
    Words<4> odd;
  };

  template <class Rows>
  __device__ TwoPairs load(const Rows& rows, unsigned first_pair, unsigned first_channel) const {
    const unsigned pair = first_pair + 16 * split + lane % 4 * 2;
    const unsigned channel = first_channel + lane / 4 * 4;
    return {rows.template load<Words<4>>(pair, channel),
            rows.template load<Words<4>>(pair + 1, channel)};
  }
};

/// float32 and float64, on the FMA units: a thread has 4 x 4 channels.
template <class T, int Side>
struct FmaOuterProducts : OuterProducts<T, Side, Side, 4096 / Side / sizeof(T)> {
  using Chunk = Pack<T, kChunk<T>>;
  static constexpr int kThreads = 256;
  static constexpr int kAcross = Side / 4;
  static constexpr int kSplits = kThreads / (kAcross * kAcross);

  int split = threadIdx.x / (kAcross * kAcross);
  int top = threadIdx.x / kAcross % kAcross * 4;
  int left = threadIdx.x % kAcross * 4;
  T sums[4][4] = {};

  template <class Meanwhile>
  __device__ void add(const typename FmaOuterProducts::Stage& stage,
                      typename FmaOuterProducts::Scratch& /*scratch*/, const Meanwhile& meanwhile) {
    meanwhile();
#pragma unroll
    for (int first = 0; first < FmaOuterProducts::kDepth; first += kSplits) {
      Chunk inputs[4 / kChunk<T>];
      Chunk grads[4 / kChunk<T>];
#pragma unroll
      for (int i = 0; i < 4; i += kChunk<T>) {
        inputs[i / kChunk<T>] = stage.inputs.template load<Chunk>(first + split, top + i);
        grads[i / kChunk<T>] = stage.grads.template load<Chunk>(first + split, left + i);
      }
      const auto at = [](const Chunk* four, int i) {
        return four[i / kChunk<T>].at[i % kChunk<T>];
      };
#pragma unroll
      for (int i = 0; i < 16; ++i)
        sums[i / 4][i % 4] = fma(at(inputs, i / 4), at(grads, i % 4), sums[i / 4][i % 4]);
    }
  }

  template <class Visitor>
  __device__ void for_each_sum(const Visitor& visit) const {
#pragma unroll
    for (int i = 0; i < 16; i += 2)
      visit(top + i / 4, left + i % 4, Pack<T, 2>{{sums[i / 4][i % 4], sums[i / 4][i % 4 + 1]}});
  }
};

}  // namespace voxlace::cuda
