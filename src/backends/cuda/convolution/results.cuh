#pragma once

#include <cstdint>

#include "backends/cuda/access.cuh"
#include "backends/cuda/tiles.cuh"
#include "backends/portable/epilogue.h"

namespace voxlace::cuda {

/// Takes a layer's sums through its bias and its epilogue to memory. Rows are aligned pairs of
/// channels, since `mma` gives each of a row's four lanes a pair from each run of 8.
template <class T>
struct Results {
  using Sum = Accumulator<T>;

  /// Of `Sum` if it is wide, and else of `T`.
  const void* bias;
  bool is_bias_wide;
  portable::NormFactors<Sum> norm;
  const T* residual;
  bool relu;
  T* out;
  int channels;
  /// Whether the rows of `residual` and `out` are aligned chunks.
  bool has_chunks;

  /// A warp's sums, laid out as `mma` has them: 16 rows, whose codes in `Tiles::rows` are given for
  /// this lane, from `column`.
  template <int Products>
  __device__ void store_products(const int2& codes, int column,
                                 const Sum (&sums)[Products][4]) const {
    constexpr int kRuns = Products % 8 == 0 ? 8 : Products;
#pragma unroll
    for (int first = 0; first < Products; first += kRuns) {
      Sum own[2][kRuns][2];
#pragma unroll
      for (int i = 0; i < 4 * kRuns; ++i) own[i % 4 / 2][i / 4][i % 2] = sums[first + i / 4][i % 4];
      store({codes.x, codes.y}, column + 8 * first + threadIdx.x % 4 * 2, own);
    }
  }

  __device__ void store_one(std::int32_t row, int channel, Sum sum) const {
    Sum own[1][1][1] = {{{sum}}};
    store({row}, channel, own);
  }

 private:
  template <int Count>
  using Bits = BitsOf<Pack<T, Count>>;

  /// `Count` channels of each of `Runs`, from `channel` on.
  template <int Rows, int Runs, int Count>
  __device__ void store(const std::int32_t (&codes)[Rows], int channel,
                        Sum (&sums)[Rows][Runs][Count]) const {
    const auto for_each_run = [&](const auto& visit) {
#pragma unroll
      for (int i = 0; i < Rows * Runs; ++i) visit(i / Runs, i % Runs, sums[i / Runs][i % Runs]);
    };
    if (bias != nullptr) {
      const auto add_bias = [&]<class Value>(const Value* values) {
        for_each_run([&](int /*row*/, int run, Sum(&own)[Count]) {
          const int at = channel + 8 * run;
          add(own, load_if(reinterpret_cast<const Pack<Value, Count>*>(values + at), at < channels,
                           Pack<Value, Count>{}));
        });
      };
      sizeof(T) > 2 || is_bias_wide ? add_bias(static_cast<const Sum*>(bias))
                                    : add_bias(static_cast<const T*>(bias));
    }
    if (norm.means != nullptr) {
      for_each_run([&](int /*row*/, int run, Sum(&own)[Count]) {
        // The norm takes the sums as they would have been stored.
        const Pack<T, Count> stored = rounded_pack<T>(own);
#pragma unroll
        for (int i = 0; i < Count; ++i) own[i] = stored.at[i];
        norm.template normalize<T>(own, min(channel + 8 * run, channels - Count));
      });
    }
    constexpr int kJoined = Count == 1 ? 1 : Runs < 8 / sizeof(T) ? Runs : 8 / sizeof(T);
    Bits<Count> values[Rows][Runs];
    if (residual != nullptr) {
      const auto read = []<class Piece>(Piece& own, const T* place, bool is_real) {
        own = load_if(reinterpret_cast<const Piece*>(place), is_real, Piece{});
      };
      if (has_chunks) {
        for_each_piece<kJoined>(values, residual, codes, channel, read);
        exchange<kJoined>(values);
      } else {
        for_each_piece<1>(values, residual, codes, channel, read);
      }
      for_each_run([&](int row, int run, Sum(&own)[Count]) {
        add(own, same_bits<Pack<T, Count>>(values[row][run]));
      });
    }
    if (relu || codes[0] < 0 || codes[Rows - 1] < 0) {
      for_each_run([&](int row, int /*run*/, Sum(&own)[Count]) {
#pragma unroll
        for (Sum& sum : own) sum = codes[row] < 0 || (relu && sum < 0) ? 0 : sum;
      });
    }
    for_each_run([&](int row, int run, Sum(&own)[Count]) {
      values[row][run] = same_bits<Bits<Count>>(rounded_pack<T>(own));
    });
    const auto write = []<class Piece>(const Piece& own, T* place, bool is_real) {
      if (is_real) *reinterpret_cast<Piece*>(place) = own;
    };
    if (has_chunks) {
      exchange<kJoined>(values);
      for_each_piece<kJoined>(values, out, codes, channel, write);
    } else {
      for_each_piece<1>(values, out, codes, channel, write);
    }
  }

  template <class Value, int Count>
  __device__ static void add(Sum (&sums)[Count], const Pack<Value, Count>& addends) {
#pragma unroll
    for (int i = 0; i < Count; ++i) sums[i] += addends.at[i];
  }

  /// Transposes each `Joined` runs among as many lanes, so that a lane has adjacent pairs of one
  /// run, or has its own again.
  template <int Joined, class Pair, int Rows, int Runs>
  __device__ static void exchange(Pair (&pairs)[Rows][Runs]) {
#pragma unroll
    for (int bit = 1; bit < Joined; bit *= 2) {
      const bool is_upper = (threadIdx.x & bit) != 0;
#pragma unroll
      for (int i = 0; i < Rows * Runs; ++i) {
        if ((i & bit) != 0) continue;
        const Pair low = pairs[i / Runs][i % Runs];
        const Pair high = pairs[i / Runs][i % Runs + bit];
        const Pair other = from_lane(is_upper ? low : high, threadIdx.x ^ bit);
        pairs[i / Runs][i % Runs] = is_upper ? other : low;
        pairs[i / Runs][i % Runs + bit] = is_upper ? high : other;
      }
    }
  }

  /// Calls `move(piece, its place in rows, whether there is such a place)` for each `Joined` of a
  /// lane's values, as `exchange` leaves them.
  template <int Joined, class Pair, int Rows, int Runs, class Value, class Move>
  __device__ void for_each_piece(Pair (&pairs)[Rows][Runs], Value* rows,
                                 const std::int32_t (&codes)[Rows], int channel,
                                 const Move& move) const {
    const int first = channel + threadIdx.x % Joined * (8 - 2);
#pragma unroll
    for (int row = 0; row < Rows; ++row) {
      const std::int32_t code = codes[row];
      Value* line = rows + std::int64_t{code < 0 ? Tiles::flip_padding(code) : code} * channels;
      const int real = code == Tiles::kNoRow ? 0 : channels - first;
#pragma unroll
      for (int run = 0; run < Runs; run += Joined) {
        Pack<Pair, Joined> piece;
#pragma unroll
        for (int i = 0; i < Joined; ++i) piece.at[i] = pairs[row][run + i];
        move(piece, line + first + 8 * run, 8 * run < real);
#pragma unroll
        for (int i = 0; i < Joined; ++i) pairs[row][run + i] = piece.at[i];
      }
    }
  }
};

}  // namespace voxlace::cuda
