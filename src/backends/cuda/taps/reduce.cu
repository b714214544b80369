#include <cmath>

#include "backends/cuda/lanes.cuh"
#include "backends/cuda/taps/depthwise_weight_grad.cuh"
#include "backends/cuda/tiles.cuh"
#include "backends/pooling.h"
#include "core/arithmetic.h"

// A thread keeps a pack of one output row in registers, and visits the taps that its group of rows
// has, several at a time. An edge that is absent reads a value that changes nothing.

namespace voxlace::cuda {
namespace {

template <class T>
struct Job {
  Tiles tiles;
  const T* feats;
  const void* weights;
  const Accumulator<T>* bias;
  std::int32_t* winners;
  T* out;
  unsigned channels;
  bool is_average;
};

/// Edges of one position: input rows, or -1, and the relation's numbers for their taps.
struct Batch {
  std::int32_t inputs[kLoadsInFlight];
  std::int32_t taps[kLoadsInFlight];

  /// Takes the lowest taps out of `mask`.
  __device__ Batch(const Tiles& tiles, int word, std::uint32_t& mask, int position) {
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      const int tap = word * kWordTaps + __ffs(mask) - 1;
      const std::int32_t* input = tiles.neighbors_at(tap, position);
      asm("" : "+l"(input));  // Outside the condition, which then needs no branch.
      __builtin_assume(__isGlobal(input));
      inputs[i] = mask != 0 ? *input : -1;
      taps[i] = tiles.kernel_tap(tap);
      mask &= mask - 1;
    }
  }
};

/// NaN if either is.
__device__ float greater_of(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
__device__ double greater_of(double a, double b) { return b > a || isnan(b) ? b : a; }

template <class T, int Width, TapRule Rule>
class Reducer {
  using Sum = Accumulator<T>;
  static constexpr bool kIsMax = Rule == TapRule::max || Rule == TapRule::argmax;

 public:
  __device__ Reducer(const Job<T>& job, unsigned col, std::int32_t row)
      : job_(job), col_(col), row_(row) {
#pragma unroll
    for (int c = 0; c < Width; ++c) {
      results_[c] = kIsMax ? -INFINITY : 0;
      winners_.at[c] = -1;
    }
  }

  __device__ void add(const Batch& batch) {
    Pack<T, Width> values[kLoadsInFlight];
    [[maybe_unused]] Pack<T, Width> weights[kLoadsInFlight];
    [[maybe_unused]] Pack<std::int32_t, Width> routes[kLoadsInFlight];
    [[maybe_unused]] Sum factors[kLoadsInFlight];
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      const std::int32_t input = batch.inputs[i];
      values[i] = load_row<Width>(job_.feats + col_, input, job_.channels,
                                  rounded<T>(kIsMax ? -INFINITY : 0.0F));
      if constexpr (Rule == TapRule::sum) {
        factors[i] = input >= 0 ? 1 : 0;
        if (input >= 0 && job_.weights != nullptr)
          factors[i] = static_cast<const Sum*>(job_.weights)[batch.taps[i]];
      } else if constexpr (Rule == TapRule::depthwise) {
        weights[i] = load_row<Width>(static_cast<const T*>(job_.weights) + col_,
                                     input >= 0 ? batch.taps[i] : -1, job_.channels, T{});
      } else if constexpr (Rule == TapRule::route) {
        routes[i] = load_row<Width>(job_.winners + col_, input, job_.channels, 0);
      }
    }
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      if constexpr (Rule == TapRule::sum) total_ += factors[i];
      if constexpr (kIsMax) total_ = batch.inputs[i] >= 0 ? 1 : total_;
#pragma unroll
      for (int c = 0; c < Width; ++c) {
        const Sum value = values[i].at[c];
        Sum& result = results_[c];
        if constexpr (Rule == TapRule::sum) {
          result = fma(value, factors[i], result);
        } else if constexpr (Rule == TapRule::depthwise) {
          result = fma(value, static_cast<Sum>(weights[i].at[c]), result);
        } else if constexpr (Rule == TapRule::route) {
          result += routes[i].at[c] == row_ ? value : 0;
        } else {
          if constexpr (Rule == TapRule::argmax) challenge(c, value, batch.inputs[i]);
          result = greater_of(result, value);
        }
      }
    }
  }

  __device__ void store() {
    const bool is_padding = row_ < 0;
    const std::int64_t at =
        std::int64_t{is_padding ? Tiles::flip_padding(row_) : row_} * job_.channels + col_;
    if (Rule == TapRule::sum && job_.is_average && total_ != 0) {
      // A half type's rounding hides that of a reciprocal, which is much cheaper.
      [[maybe_unused]] const Sum reciprocal = 1 / total_;
#pragma unroll
      for (Sum& result : results_) result = sizeof(T) == 2 ? result * reciprocal : result / total_;
    }
    if (Rule == TapRule::depthwise && job_.bias != nullptr && !is_padding) {
      const auto bias = *reinterpret_cast<const Pack<Sum, Width>*>(job_.bias + col_);
#pragma unroll
      for (int c = 0; c < Width; ++c) results_[c] += bias.at[c];
    }
#pragma unroll
    for (Sum& result : results_) result = kIsMax && total_ == 0 ? 0 : result;
    if constexpr (Width == 1) {
      job_.out[at] = rounded<T>(results_[0]);
    } else {
      *reinterpret_cast<Words<4>*>(job_.out + at) = same_bits<Words<4>>(rounded_pack<T>(results_));
    }
    if constexpr (Rule == TapRule::argmax)
      *reinterpret_cast<Pack<std::int32_t, Width>*>(job_.winners + at) = winners_;
  }

 private:
  /// Read as unsigned, -1 is after every row: an absent edge wins no tie, and no winner loses all.
  __device__ void challenge(int c, Sum value, std::int32_t input) {
    const bool is_lower = static_cast<unsigned>(input) < static_cast<unsigned>(winners_.at[c]);
    const Sum best = results_[c];
    const bool wins =
        (value > best) | (is_lower & (value == best)) | (isnan(value) & (is_lower | !isnan(best)));
    winners_.at[c] = wins ? input : winners_.at[c];
  }

  const Job<T>& job_;
  unsigned col_;
  std::int32_t row_;
  Sum results_[Width];
  Pack<std::int32_t, Width> winners_;
  /// The weight present; for a maximum, 1 after any edge.
  Sum total_ = 0;
};

template <class T, int Width, TapRule Rule>
__global__ void __launch_bounds__(kLaneThreads, kResidentBlocks)
    reduce_taps(const __grid_constant__ Job<T> job) {
  const Tiles& tiles = job.tiles;
  const int position = blockIdx.x * blockDim.y + threadIdx.y;
  const unsigned col = (blockIdx.y * blockDim.x + threadIdx.x) * Width;
  await_earlier_kernels();
  if (position >= tiles.positions || col >= job.channels) return;
  const std::int32_t row = tiles.rows[position];
  Reducer<T, Width, Rule> reducer(job, col, row);
  int word = 0;
  do {
    std::uint32_t mask = tiles.mask_at(word, kGroupRows, position);
    bool has_taps = mask != 0;
    Batch next(tiles, word, mask, position);
    while (has_taps) {
      const Batch batch = next;
      has_taps = mask != 0;
      next = Batch(tiles, word, mask, position);
      reducer.add(batch);
    }
  } while (++word < tiles.words());
  if (row != Tiles::kNoRow) reducer.store();
}

struct Taps final : TapKernels {
  void reduce(const Context& ctx, const KernelRelation& relation, const Array& feats,
              const TapReduction& reduction, const Array& out) const override {
    const Tiles tiles = tiles_of(ctx, relation);
    const auto run = [&]<class T, int Width>() {
      const Job<T> job{tiles,
                       feats.data<T>(),
                       reduction.weights.address(),
                       reduction.bias.data<Accumulator<T>>(),
                       reduction.winners.data<std::int32_t>(),
                       out.data<T>(),
                       static_cast<unsigned>(out.cols()),
                       reduction.is_average};
      const dim3 threads = block_across(out.cols() / Width);
      const dim3 blocks(blocks_for(tiles.positions, threads.y),
                        blocks_for(out.cols() / Width, threads.x));
      visit_rule(reduction.rule, [&]<TapRule Rule>() {
        launch<reduce_taps<T, Width, Rule>>(ctx, {blocks, threads}, job);
      });
    };
    visit_packs(feats, {&out, &reduction.weights, &reduction.bias, &reduction.winners}, run);
  }

  void depthwise_weight_grad(const Context& ctx, const KernelRelation& relation, const Array& feats,
                             const Array& grad, const Array& out) const override {
    cuda::depthwise_weight_grad(ctx, relation, feats, grad, out);
  }
};

}  // namespace

const TapKernels& tap_kernels() {
  static const Taps kernels;
  return kernels;
}

}  // namespace voxlace::cuda
