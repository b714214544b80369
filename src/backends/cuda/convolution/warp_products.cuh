#pragma once

#include "backends/cuda/convolution/ring.cuh"
#include "backends/cuda/wgmma.cuh"

namespace voxlace::cuda {

/// What products share in which each warp reads a stage for itself.
template <class T, int Down, int Across, int Tall, int Wide>
struct WarpShape : TileShape<T, Down, Across, Tall, Wide> {
  using Shape = typename WarpShape::TileShape;
  /// A second block needs few registers, and on an A100 half of its 164 KB.
  static constexpr int kResident =
      Down * Across <= 4 && sizeof(typename Shape::Sums) <= 64 * 4 ? 2 : 1;
  static constexpr int kSharedBytes =
      Shape::kRows + Shape::kColumns <= 160 ? 82 << 10 : kLeastSharedBytes;
};

/// A lane's part of one slice of 16 lines, as `mma` takes it.
__device__ inline Words<4> load_slice(std::uint32_t lines, int slice) {
  const unsigned lane = threadIdx.x % kWarp;
  return load_matrices(lines + swizzled(lane % 16, 2 * slice + lane / 16));
}

/// On the tensor cores of GPUs other than Hopper.
template <class Arithmetic, int Down, int Across, int Tall, int Wide>
class WarpProducts : public WarpShape<typename Arithmetic::Element, Down, Across, Tall, Wide> {
 public:
  using Shape = typename WarpProducts::WarpShape;
  using Sums = typename Shape::Sums;
  static constexpr bool kIsBuilt = !kHasWgmma;
  /// A cycle for each line that a warp reads, and more with one warp to a scheduler.
  static constexpr int kStageCycles = Down * Across * (Tall * kGroupRows + Wide * 8) *
                                      (Down * Across * Shape::kResident < 8 ? 3 : 2) / 2;
  static constexpr float kUnscale = Arithmetic::kUnscale;

  template <bool ByInput>
  __device__ void add(Sums& sums, const Stage<ByInput>& stage) {
#pragma unroll
    for (int slice = 0; slice < kStageSlices; ++slice) {
      const Slice read = load(stage, slice);
      if (!kReadsAhead || slice > 0 || is_waiting_) multiply(sums, kReadsAhead ? waiting_ : read);
      waiting_ = read;
    }
    is_waiting_ = kReadsAhead;
  }

  __device__ void finish(Sums& sums) {
    if (is_waiting_) multiply(sums, waiting_);
  }

 private:
  /// With registers to spare, each slice is read while the one before it is multiplied, so that a
  /// stage's last slice waits for the next stage.
  static constexpr bool kReadsAhead =
      Shape::kResident == 1 && sizeof(typename Arithmetic::Operand) == 16;

  struct Slice {
    Words<4> rows[Tall];
    Words<4> columns[Wide / 2];
  };

  template <bool ByInput>
  __device__ static Slice load(const Stage<ByInput>& stage, int slice) {
    Slice read;
#pragma unroll
    for (int m = 0; m < Tall; ++m)
      read.rows[m] = load_slice(stage.inputs + m * Shape::kGroupBytes, slice);
#pragma unroll
    for (int n = 0; n < Wide / 2; ++n) read.columns[n] = load_columns(stage, slice, 16 * n);
    return read;
  }

  /// A lane's part of one slice of 16 of this warp's columns.
  __device__ static Words<4> load_columns(const Stage<true>& stage, int slice, int first) {
    const unsigned lane = threadIdx.x % kWarp;
    return load_matrices(stage.weights + (Shape::left() + first) * kLineBytes +
                         swizzled(lane / 16 * 8 + lane % 8, 2 * slice + lane / 8 % 2));
  }

  __device__ static Words<4> load_columns(const Stage<false>& stage, int slice, int first) {
    constexpr unsigned kPanel = Shape::kPanelBytes;
    const unsigned lane = threadIdx.x % kWarp;
    const unsigned byte = 2 * (Shape::left() + first);
    return load_transposed(stage.weights + (byte / kPanel * kStageSlices + slice) * 16 * kPanel +
                           swizzled<kPanel>(lane % 16 * kPanel + byte % kPanel + lane / 16 * 16));
  }

  __device__ static void multiply(Sums& sums, const Slice& slice) {
    typename Arithmetic::Operand rows[Tall];
#pragma unroll
    for (int m = 0; m < Tall; ++m) rows[m] = Arithmetic::prepare(slice.rows[m]);
#pragma unroll
    for (int n = 0; n < Wide; n += 2) {
      const auto columns = Arithmetic::prepare(slice.columns[n / 2]);
#pragma unroll
      for (int i = 0; i < 2 * Tall; ++i)
        Arithmetic::template add<1>(sums[i / 2][n + i % 2], {rows[i / 2]}, {columns}, i % 2);
    }
  }

  Slice waiting_;
  bool is_waiting_ = false;
};

}  // namespace voxlace::cuda
