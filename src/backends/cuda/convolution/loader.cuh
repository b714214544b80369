#pragma once

#include "backends/cuda/convolution/ring.cuh"

namespace voxlace::cuda {

/// One warp, which fills stages in turn with the others, alone or in a crew. A lone warp issues an
/// instruction only every few cycles, and each of a crew spends that time on the same bookkeeping,
/// so only a short ring has crews. A lane copies one chunk of every fourth line.
template <class Tile>
class Loader {
 public:
  using T = typename Tile::Element;

  __device__ Loader(const Layer<T>& layer, typename Tile::Memory& memory,
                    const typename Tile::Walk& walk, int number)
      : layer_(layer),
        memory_(memory),
        walk_(walk),
        taps_(memory.taps[number]),
        member_(number % Tile::kCrew),
        step_(number / Tile::kCrew - Tile::kCrews),
        stage_{number / Tile::kCrew} {}

  __device__ void run() {
    Step step{};
    for (bool is_first = true;; is_first = false) {
      const Step next = plan();
      if (!is_first) {
        load(step, next);
        stage_.advance(Tile::kCrews);
      } else {
#pragma unroll
        for (int quad = 0; quad < kQuads; ++quad) fetch_rows(next, quad);
        await_earlier_kernels();
      }
      if (turn_ >= walk_.count()) break;
      step = next;
    }
    commit_copies();
    await_copies<0>();
  }

 private:
  using Quad = Pack<std::int32_t, 4>;
  static constexpr int kQuadLines = 16;
  static constexpr int kOwnLines = Tile::kRows / Tile::kCrew;
  static constexpr int kQuads = kOwnLines / kQuadLines;

  /// This lane's part in a step.
  struct Step {
    const Quad* rows;
    const T* feats;
    /// Where the slice starts in the packed weights, in columns of one slice.
    unsigned weights;
    /// Rows from here on, read as unsigned, are copied as zeros.
    unsigned row_limit;
    /// Were this the same in all lanes, an address would take three instructions.
    unsigned row_bytes;
  };

  /// Moves on to the word that holds this warp's next step, if any does.
  __device__ void seek() {
    step_ += Tile::kCrews;
    if (step_ < steps_) return;
    std::uint32_t mask = 0;
    while (step_ >= steps_) {
      step_ -= steps_;
      if (++word_ == layer_.tiles.words()) {
        word_ = 0;
        ++turn_;
      }
      if (turn_ >= walk_.count()) {
        slots_ = word_ = 0;
        return;
      }
      mask = walk_.next_mask();
      steps_ = Tile::steps_for(layer_, mask);
    }
    position_ = walk_.position();
    slots_ = __popc(mask);
    __syncwarp();
    if ((mask >> lane_ & 1) != 0) taps_[__popc(mask & ((1U << lane_) - 1))] = lane_;
    __syncwarp();
  }

  __device__ Step plan() {
    seek();
    const unsigned in_word = step_ * kStageSlices + lane_ % kLineChunks / 2;
    const unsigned slot = __umulhi(2 * in_word, slices_reciprocal_);
    const unsigned slice = in_word - slot * layer_.format.slices;
    // Past the last tap the inputs are zeros, and any weights will do.
    const bool has_tap = slot < slots_;
    const unsigned tap = word_ * kWordTaps + (has_tap ? taps_[slot] : 0);
    const unsigned channel = (2 * slice + lane_ % 2) * kChunk<T>;
    const bool is_real = has_tap && channel < layer_.in_channels;
    const unsigned earlier_slices = layer_.tiles.kernel_tap(tap) * layer_.format.slices + slice;
    const std::int32_t* rows =
        has_tap ? layer_.tiles.neighbors_at(tap, position_) : layer_.tiles.rows;
    return {reinterpret_cast<const Quad*>(rows + member_ * kOwnLines) + lane_ / kLineChunks,
            layer_.feats + channel,
            earlier_slices * layer_.format.planes * layer_.format.columns + first_column_,
            is_real ? 1U << 31 : 0, is_real ? layer_.in_channels * unsigned{sizeof(T)} : 0};
  }

  __device__ void fetch_rows(const Step& step, int quad) {
    rows_[quad] = step.rows[quad * kQuadLines / 4];
  }

  /// Lanes 2 s and 2 s + 1 know slice s. Columns past the last are left as they are.
  __device__ void load_weights(const Step& step, const Barrier& filled) const {
    const auto& slices = memory_.weights[stage_.index];
    if constexpr (kHasBulkCopies) {
      const unsigned plane = lane_ % 2;
      if (member_ > 0 || lane_ >= kLineChunks || plane >= Tile::kPlanes) return;
      filled.arrive_with_copy(
          shared_address(slices[lane_ / 2][plane]),
          row_address(layer_.weights, step.weights + plane * layer_.format.columns, kSliceBytes),
          real_bytes_);
    } else {
#pragma unroll
      for (int first = 0; first < kStageSlices; first += Tile::kCrew) {
        const int slice = first + member_;
        const auto* source = static_cast<const std::byte*>(
            row_address(layer_.weights + lane_ * kChunk<T>,
                        __shfl_sync(kAllLanes, step.weights, 2 * slice), kSliceBytes));
#pragma unroll
        for (int at = 0; at < Tile::kColumns * kSliceBytes; at += 16 * kWarp) {
          if (at < real_bytes_)
            copy_async(shared_address(slices[slice]) + 16 * lane_ + at, source + at);
        }
      }
    }
  }

  /// As the numbers of this step's rows are used, those of the next take their place.
  __device__ void load(const Step& step, const Step& next) {
    const Barrier filled{shared_address(memory_.filled + stage_.index)};
    Barrier{shared_address(memory_.emptied + stage_.index)}.await(stage_.parity ^ 1);
    load_weights(step, filled);
    const std::uint32_t inputs =
        shared_address(memory_.inputs[stage_.index]) + member_ * kOwnLines * kLineBytes;
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const unsigned row = rows_[quad].at[i];
        copy_async(inputs + swizzled(lane_ / kLineChunks * 4 + i, lane_ % kLineChunks) +
                       quad * kQuadLines * kLineBytes,
                   row_address(step.feats, row, step.row_bytes), row < step.row_limit);
      }
      fetch_rows(next, quad);
    }
    filled.arrive_after_copies();
  }

  const Layer<T>& layer_;
  typename Tile::Memory& memory_;
  typename Tile::Walk walk_;
  std::uint8_t* taps_;
  const int member_;
  /// Counted from the start of the current word, which has `steps_` and `slots_` taps.
  int step_;
  RingPlace<Tile::kStages> stage_;
  const unsigned lane_ = threadIdx.x % kWarp;
  const unsigned slices_reciprocal_ = 0x7fffffffU / layer_.format.slices + 1;
  const int first_column_ = blockIdx.x * Tile::kColumns;
  const int real_bytes_ = min(layer_.format.columns - first_column_, Tile::kColumns) * kSliceBytes;
  int turn_ = 0;
  int word_ = -1;
  int position_ = 0;
  int steps_ = 0;
  unsigned slots_ = 0;
  Quad rows_[kQuads];
};

}  // namespace voxlace::cuda
