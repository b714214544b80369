#pragma once

#include <cstdint>

#include "backends/portable/array_math/scalars.h"
#include "backends/portable/array_math/spans.h"

namespace voxlace::portable {

/// An (A, K, B) array whose middle axis is cut into chunks. Work is indexed by (A, chunks, B).
struct Chunks {
  std::int64_t depth;
  std::int64_t cols;
  std::int64_t length;
  std::int64_t count = ceil_div(depth, length);

  struct Chunk {
    /// Along the middle axis.
    std::int64_t begin;
    std::int64_t length;
    /// Of its first element.
    std::int64_t offset;
  };

  [[nodiscard]] VOXLACE_HD Chunk at(std::int64_t row) const {
    const std::int64_t item =
        count == 1 ? row : static_cast<std::uint32_t>(row) / static_cast<std::uint32_t>(count);
    const std::int64_t begin = (row - item * count) * length;
    return {begin, depth - begin < length ? depth - begin : length, (item * depth + begin) * cols};
  }
};

template <class T>
struct ReduceChunks {
  Combiner combiner;
  Chunks chunks;
  const T* values;
  T* out;

  VOXLACE_HD void operator()(std::int64_t first, std::int64_t last) const {
    scalars::visit_combiner<T>(combiner, [&](const auto& combine) {
      const std::int64_t cols = chunks.cols;
      if (cols == 1) {
        const ReduceChunks local = *this;
        for (std::int64_t row = first; row < last; ++row) {
          const Chunks::Chunk chunk = local.chunks.at(row);
          local.out[row] = reduce_adjacent(local.values + chunk.offset, chunk.length, combine);
        }
        return;
      }
      for_spans(first, last, cols, [&](std::int64_t row, std::int64_t begin, std::int64_t end) {
        const Chunks::Chunk chunk = chunks.at(row);
        const T* from = values + chunk.offset;
        T* __restrict__ to = out + row * cols;
        if (end - begin >= kWideSpan) {
          for (std::int64_t col = begin; col < end; ++col) to[col] = from[col];
          for (std::int64_t k = 1; k < chunk.length; ++k) {
            for (std::int64_t col = begin; col < end; ++col) {
              to[col] = combine(to[col], from[k * cols + col]);
            }
          }
          return;
        }
        for (std::int64_t col = begin; col < end; ++col) {
          T result = from[col];
          for (std::int64_t k = 1; k < chunk.length; ++k) {
            result = combine(result, from[k * cols + col]);
          }
          to[col] = result;
        }
      });
    });
  }

  /// Keeps a result for each lane of a vector.
  template <class Combine>
  VOXLACE_HD static T reduce_adjacent(const T* from, std::int64_t count, const Combine& combine) {
    T result = from[0];
    std::int64_t k = 1;
    if (count >= 2 * kWideSpan) {
      T lanes[kWideSpan];
      for (int i = 0; i < kWideSpan; ++i) lanes[i] = from[i];
      for (k = kWideSpan; k + kWideSpan <= count; k += kWideSpan) {
        for (int i = 0; i < kWideSpan; ++i) lanes[i] = combine(lanes[i], from[k + i]);
      }
      for (int i = 0; i < 4; ++i) lanes[i] = combine(lanes[i], lanes[i + 4]);
      result = combine(combine(lanes[0], lanes[2]), combine(lanes[1], lanes[3]));
    }
    for (; k < count; ++k) result = combine(result, from[k]);
    return result;
  }
};

/// The first greatest or least value of each chunk, and where it was.
template <class T>
struct FindWinners {
  bool is_max;
  Chunks chunks;
  const T* values;
  /// Null if the values are the original ones.
  const std::int64_t* positions;
  T* out;
  std::int64_t* out_positions;

  VOXLACE_HD void operator()(std::int64_t first, std::int64_t last) const {
    const std::int64_t cols = chunks.cols;
    for_spans(first, last, cols, [&](std::int64_t row, std::int64_t begin, std::int64_t end) {
      const Chunks::Chunk chunk = chunks.at(row);
      for (std::int64_t col = begin; col < end; ++col) {
        const T* from = values + chunk.offset + col;
        T best = from[0];
        std::int64_t winner = 0;
        for (std::int64_t k = 1; k < chunk.length && !scalars::is_nan(best); ++k) {
          const T value = from[k * cols];
          const bool wins = !(is_max ? value <= best : value >= best);
          best = wins ? value : best;
          winner = wins ? k : winner;
        }
        out[row * cols + col] = best;
        out_positions[row * cols + col] = positions != nullptr
                                              ? positions[chunk.offset + winner * cols + col]
                                              : chunk.begin + winner;
      }
    });
  }
};

template <class T>
struct ScanChunks {
  /// `sum` or `max`.
  Combiner combiner;
  Chunks chunks;
  const T* values;
  /// The scan of the chunks' totals, if there are several.
  const T* totals;
  T* out;

  VOXLACE_HD void operator()(std::int64_t first, std::int64_t last) const {
    using Running = std::conditional_t<scalars::kIsFloat<T>, double, T>;
    const std::int64_t cols = chunks.cols;
    for_spans(first, last, cols, [&](std::int64_t row, std::int64_t begin, std::int64_t end) {
      const Chunks::Chunk chunk = chunks.at(row);
      const auto scan = [&](const auto& combine) {
        for (std::int64_t col = begin; col < end; ++col) {
          const T* from = values + chunk.offset + col;
          T* to = out + chunk.offset + col;
          Running running = from[0];
          if (chunk.begin > 0) running = combine(totals[(row - 1) * cols + col], running);
          to[0] = static_cast<T>(running);
          for (std::int64_t k = 1; k < chunk.length; ++k) {
            running = combine(running, from[k * cols]);
            to[k * cols] = static_cast<T>(running);
          }
        }
      };
      if (combiner == Combiner::sum) {
        scan([](Running a, Running b) { return scalars::add(a, b); });
      } else {
        scan([](Running a, Running b) { return scalars::maximum(a, b); });
      }
    });
  }
};

template <class T>
struct MultiplyMatrices {
  const T* lhs;
  const T* rhs;
  T* out;
  std::uint32_t rows;
  std::int64_t depth;
  std::int64_t cols;

  VOXLACE_HD void operator()(std::int64_t first, std::int64_t last) const {
    for_spans(first, last, cols, [&](std::int64_t row, std::int64_t begin, std::int64_t end) {
      const T* left = lhs + row * depth;
      const T* right = rhs + static_cast<std::uint32_t>(row) / rows * depth * cols;
      std::int64_t col = begin;
      for (; col + 32 <= end; col += 32) multiply<32>(left, right + col, out + row * cols + col);
      for (; col + 8 <= end; col += 8) multiply<8>(left, right + col, out + row * cols + col);
      for (; col < end; ++col) multiply<1>(left, right + col, out + row * cols + col);
    });
  }

  template <int Width>
  VOXLACE_HD void multiply(const T* left, const T* right, T* to) const {
    T sums[Width] = {};
    for (std::int64_t k = 0; k < depth; ++k) {
      for (int i = 0; i < Width; ++i) {
        sums[i] = scalars::add(sums[i], scalars::mul(left[k], right[k * cols + i]));
      }
    }
    for (int i = 0; i < Width; ++i) to[i] = sums[i];
  }
};

}  // namespace voxlace::portable
