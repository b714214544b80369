#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>

#include "backends/cuda/access.cuh"
#include "backends/cuda/ptx.cuh"
#include "backends/cuda/runtime.cuh"

// Adjacent threads share a row of features, and each takes a pack of its channels.

namespace voxlace::cuda {

inline constexpr int kLaneThreads = 256;
/// Rows that a thread loads before it uses the first.
inline constexpr int kLoadsInFlight = 4;
/// Allows a thread 64 registers. Left to itself, the assembler saves some by loading rows in turn.
inline constexpr int kResidentBlocks = 4;

/// x runs across a row and y down the rows.
inline dim3 block_across(std::int64_t packs) {
  const auto lanes = static_cast<unsigned>(std::min<std::int64_t>(packs, kLaneThreads));
  return {lanes, kLaneThreads / lanes};
}

/// Calls `visitor.template operator()<T, Width>()`, with packs of 16 bytes if the channel count and
/// all the arrays allow that, and of one value if not.
template <class Visitor>
void visit_packs(const Array& feats, std::initializer_list<const Array*> others,
                 const Visitor& visitor) {
  visit_float(feats.dtype(), [&]<class T>() {
    constexpr int kWidth = 16 / sizeof(T);
    const auto is_aligned = [](const Array* array) {
      const auto address = reinterpret_cast<std::uintptr_t>(array->address());
      return address % (kWidth * size_of(array->dtype())) == 0;
    };
    if (feats.cols() % kWidth == 0 && is_aligned(&feats) &&
        std::all_of(others.begin(), others.end(), is_aligned)) {
      visitor.template operator()<T, kWidth>();
    } else {
      visitor.template operator()<T, 1>();
    }
  });
}

/// The pack at `column` in that row, or `absent` for a negative row.
template <int Width, class T>
__device__ Pack<T, Width> load_row(const T* column, std::int32_t row, unsigned channels, T absent) {
  Pack<T, Width> absents;
#pragma unroll
  for (T& value : absents.at) value = absent;
  const void* address = row_address(column, row, channels * sizeof(T));
  return load_if(static_cast<const Pack<T, Width>*>(address), row >= 0, absents);
}

}  // namespace voxlace::cuda
