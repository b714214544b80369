#pragma once

#include <algorithm>
#include <bit>

#include "backends/cuda/ptx.cuh"
#include "backends/cuda/runtime.cuh"

namespace voxlace::cuda {

/// Adjacent lanes that share a row, as `portable::Alone` has it to itself. They take 16 bytes in
/// turn, however the rows are aligned, so that the order of a sum depends only on their width.
struct RowTeam {
  /// A power of two.
  unsigned size;
  bool is_aligned;

  RowTeam(const Array& rows, const Array& out) {
    const auto bytes = static_cast<std::uint64_t>(rows.cols()) * size_of(rows.dtype());
    size = std::bit_floor(std::clamp<std::uint64_t>(bytes / 32, 1, kWarp));
    is_aligned = (portable::address_bits(rows.address(), out.address()) | bytes) % 16 == 0;
  }

  template <class T, class Visitor>
  __device__ void read(const T* row, int cols, const Visitor& visit) const {
    constexpr int kWidth = 16 / sizeof(T);
    for (int col = (threadIdx.x & (size - 1)) * kWidth; col < cols; col += size * kWidth) {
      if (is_aligned) {
        portable::with_values<kWidth>(row, col, [&](int i, auto x) { visit(col + i, x); });
        continue;
      }
      for (int at = col; at < min(col + kWidth, cols); ++at)
        visit(at, static_cast<Accumulator<T>>(row[at]));
    }
  }

  template <class T, class Visitor>
  __device__ void map(const T* row, int cols, T* out, const Visitor& visit) const {
    constexpr int kWidth = 16 / sizeof(T);
    if (!is_aligned)
      return read(row, cols, [&](int col, auto x) { out[col] = rounded<T>(visit(col, x)); });
    for (int col = (threadIdx.x & (size - 1)) * kWidth; col < cols; col += size * kWidth) {
      const Pack<T, kWidth> values = portable::load<kWidth>(row + col);
      portable::store_rounded<kWidth>(out + col, [&](int i) {
        return visit(col + i, static_cast<Accumulator<T>>(values.at[i]));
      });
    }
  }

  /// Every lane gets the same bits, if `combine` is commutative.
  template <class Sum, class Combine>
  __device__ Sum gather(Sum value, const Combine& combine) const {
    const unsigned lanes = kAllLanes >> (kWarp - size) << (threadIdx.x % kWarp & -size);
    for (unsigned step = size / 2; step > 0; step /= 2)
      value = combine(value, __shfl_xor_sync(lanes, value, step));
    return value;
  }
};

}  // namespace voxlace::cuda
