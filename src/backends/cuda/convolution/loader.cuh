#pragma once

#include "backends/cuda/convolution/weight_loader.cuh"

namespace voxlace::cuda {

/// One warp, which fills stages in turn with the others, alone or in a crew. A lone warp issues an
/// instruction only every few cycles, and each of a crew spends that time on the same bookkeeping,
/// so only a short ring has crews. Adjacent lanes copy the pieces of a line.
template <class Tile, int PieceBytes>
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
        stage_{number / Tile::kCrew},
        weights_(layer, member_) {}

  __device__ void run() {
    Step step{};
    for (bool is_first = true;; is_first = false) {
      const Step next = plan();
      if (!is_first) {
        load(step, next);
        stage_.advance(Tile::kCrews);
      } else {
#pragma unroll
        for (int quad = 0; quad < kQuads; ++quad) fetch_rows(next.rows, quad);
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
  static constexpr int kLineLanes = kLineBytes / PieceBytes;
  static constexpr int kSliceLanes = kSliceBytes / PieceBytes;
  /// A lane takes four lines in a row, and reads their numbers at once.
  static constexpr int kQuadLines = 4 * kWarp / kLineLanes;
  /// With smaller pieces a lane has more lines than it has registers for their numbers.
  static constexpr int kPasses = 16 / PieceBytes;
  static constexpr int kOwnLines = Tile::kRows / Tile::kCrew;
  static constexpr int kQuads = kOwnLines / kPasses / kQuadLines;

  /// This lane's part in a step.
  struct Step {
    const Quad* rows;
    const T* feats;
    unsigned kernel_tap;
    int channel;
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
    const unsigned in_word = step_ * kStageSlices + lane_ % kLineLanes / kSliceLanes;
    const unsigned slot = __umulhi(2 * in_word, slices_reciprocal_);
    const unsigned slice = in_word - slot * layer_.weights.slices;
    // Past the last tap the inputs are zeros, and any weights will do.
    const bool has_tap = slot < slots_;
    const unsigned tap = word_ * kWordTaps + (has_tap ? taps_[slot] : 0);
    const int channel = (slice * kSliceBytes + lane_ % kSliceLanes * PieceBytes) / sizeof(T);
    const bool is_real = has_tap && channel < layer_.in_channels;
    const std::int32_t* rows =
        has_tap ? layer_.tiles.neighbors_at(tap, position_) : layer_.tiles.rows;
    return {reinterpret_cast<const Quad*>(rows + member_ * kOwnLines) + lane_ / kLineLanes,
            layer_.feats + channel,
            static_cast<unsigned>(layer_.tiles.kernel_tap(tap)),
            channel,
            is_real ? 1U << 31 : 0,
            is_real ? layer_.in_channels * unsigned{sizeof(T)} : 0};
  }

  __device__ void fetch_rows(const Quad* rows, int quad) {
    rows_[quad] = rows[quad * kQuadLines / 4];
  }

  /// As the numbers of this pass's rows are used, those of the next take their place.
  __device__ void load(const Step& step, const Step& next) {
    const Barrier filled{shared_address(memory_.filled + stage_.index)};
    Barrier{shared_address(memory_.emptied + stage_.index)}.await(stage_.parity ^ 1);
    weights_.load(shared_address(memory_.weights[stage_.index]), step.kernel_tap, step.channel,
                  filled);
    const unsigned own = lane_ / kLineLanes * 4 * kLineBytes + lane_ % kLineLanes * PieceBytes;
#pragma unroll 1
    for (int pass = 0; pass < kPasses; ++pass) {
      constexpr int kPassLines = kQuads * kQuadLines;
      const std::uint32_t inputs = shared_address(memory_.inputs[stage_.index]) +
                                   (member_ * kOwnLines + pass * kPassLines) * kLineBytes;
      const Quad* later = pass + 1 < kPasses ? step.rows + (pass + 1) * kPassLines / 4 : next.rows;
#pragma unroll
      for (int quad = 0; quad < kQuads; ++quad) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const unsigned row = rows_[quad].at[i];
          const int line = quad * kQuadLines + i;
          copy_async<PieceBytes>(inputs + line / 8 * 8 * kLineBytes +
                                     swizzled<kLineBytes>(own + line % 8 * kLineBytes),
                                 row_address(step.feats, row, step.row_bytes),
                                 row < step.row_limit);
        }
        fetch_rows(later, quad);
      }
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
  WeightLoader<Tile, PieceBytes> weights_;
  const unsigned lane_ = threadIdx.x % kWarp;
  const unsigned slices_reciprocal_ = 0x7fffffffU / layer_.weights.slices + 1;
  int turn_ = 0;
  int word_ = -1;
  int position_ = 0;
  int steps_ = 0;
  unsigned slots_ = 0;
  Quad rows_[kQuads];
};

}  // namespace voxlace::cuda
