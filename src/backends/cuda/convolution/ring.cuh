#pragma once

#include <algorithm>
#include <numeric>

#include "backends/cuda/barrier.cuh"
#include "backends/cuda/convolution/schedule.cuh"

// The forward kernel, for every type and GPU. A block stays on its multiprocessor and works through
// a list of tiles. Some of its warps only load, into a ring of stages, running ahead from tile to
// tile. The others multiply and store, and their `Products` are all that differs between kernels.
//
// The slices of the taps that a tile has are laid end to end and cut into stages of four, so any
// channel count fills the stages. A product takes one slice and never spans two taps, so a row's
// bits do not depend on its tile.
//
// A stage has a line of inputs for each row. Its weights keep the order that they have in memory.
// By input, they have a line for each column. By output, they have a line for each input channel,
// cut into panels.

namespace voxlace::cuda {

inline constexpr int kStageSlices = kLineBytes / kSliceBytes;

/// One warp's view of a filled stage.
template <bool ByInput>
struct Stage {
  /// Its first line of inputs, and the weights of the whole block, in shared memory.
  std::uint32_t inputs;
  std::uint32_t weights;
  /// By input, the slices that lie side by side in a line. Each further box has lines of its own.
  unsigned line_slices;
};

/// `Down` x `Across` warps, each with the sums of `Tall` groups of rows by `Wide` x 8 columns. Its
/// groups alternate with those of the other warps.
///
/// Products derive from this. One lives for a tile: it gets each stage in `add`, and then `finish`.
/// It states the `kSharedBytes` that a block may use, how many are to be `kResident` on a
/// multiprocessor, and about how many `kStageCycles` it takes to multiply a stage.
template <class T, int Down, int Across, int Tall, int Wide, int Planes = 1>
struct TileShape {
  using Element = T;
  using Sums = Accumulator<T>[Tall][Wide][4];
  static constexpr int kDown = Down;
  static constexpr int kAcross = Across;
  static constexpr int kTall = Tall;
  static constexpr int kWide = Wide;
  static constexpr int kPlanes = Planes;
  static constexpr int kRows = Down * Tall * kGroupRows;
  static constexpr int kColumns = Across * Wide * 8;
  static constexpr int kGroupBytes = Down * kGroupRows * kLineBytes;
  static constexpr int kPanelBytes = std::gcd(kColumns * int{sizeof(T)}, kLineBytes);
  static constexpr float kUnscale = 1;
  /// Whether aligned weights come through a `TensorMap`.
  static constexpr bool kTakesBoxes = false;
  static constexpr int kLoaders = 4;
  /// Rows whose warps read a stage together, from the first.
  static constexpr int kSharedRows = kGroupRows;
  /// Whether two warpgroups take registers from the loaders.
  static constexpr bool kTakesRegisters = false;
  /// Whether `add` returns while it still reads the stage, until the next `add` has returned.
  static constexpr bool kHoldsStage = false;

  /// This warp's first column.
  __device__ static unsigned left() {
    return Across == 1 ? 0 : threadIdx.x / kWarp / Down * Wide * 8;
  }

  __device__ static void finish(Sums& /*sums*/) {}
};

/// Rows that are not aligned chunks are ragged. They come in smaller pieces, by more warps.
template <class OwnProducts, bool IsRagged>
struct Ring {
  using Products = OwnProducts;
  using Element = typename Products::Element;
  static constexpr int kRows = Products::kRows;
  static constexpr int kColumns = Products::kColumns;
  static constexpr int kPlanes = Products::kPlanes;
  static constexpr int kMultipliers = Products::kDown * Products::kAcross;
  static constexpr bool kIsRagged = IsRagged;
  static constexpr int kLoaders =
      IsRagged && Products::kTakesBoxes ? 8 / Products::kResident : Products::kLoaders;
  static constexpr int kThreads = (kMultipliers + kLoaders) * kWarp;
  static constexpr int kStages = std::min(
      (Products::kSharedBytes - (2 << 10)) / ((kRows + kPlanes * kColumns) * kLineBytes), 8);
  /// Loaders that share a stage. A short ring needs each filled soon after it is emptied.
  static constexpr int kCrew = kStages < kLoaders || kRows + kColumns > 256 ? 2 : 1;
  static constexpr int kCrews = kLoaders / kCrew;
  static_assert(kStages >= kCrews, "a loader must not get two phases ahead of a barrier");

  struct Memory {
    std::byte inputs[kStages][kRows * kLineBytes];
    std::byte weights[kStages][kPlanes * kColumns * kLineBytes];
    /// For each loader, the taps that its current word has.
    std::uint8_t taps[kLoaders][kWordTaps];
    Barrier::State filled[kStages];
    Barrier::State emptied[kStages];
  };

  using Walk = Itinerary<kRows>;

  __device__ static int steps_for(const Layer<Element>& layer, std::uint32_t mask) {
    return (__popc(mask) * static_cast<unsigned>(layer.weights.slices) + kStageSlices - 1) /
           kStageSlices;
  }
};

/// A place in a ring of barriers.
template <int Size>
struct RingPlace {
  int index = 0;
  int parity = 0;

  __device__ void advance(int stages = 1) {
    index += stages;
    if (index >= Size) *this = {index - Size, parity ^ 1};
  }
};

}  // namespace voxlace::cuda
