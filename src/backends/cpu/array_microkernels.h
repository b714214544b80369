#pragma once

#include <cstdint>

#include "backends/array_math.h"

namespace voxlace::cpu {

/// The float32 loops of the array operators that a compiler cannot turn into vectors by itself.
struct ArrayMicrokernels {
  /// Null for a function that has no such loop.
  VectorFunction (*vector_function)(Function function);
  /// Packed (rows, depth) by (depth, cols), none of them 0.
  void (*multiply)(const float* lhs, const float* rhs, std::int64_t rows, std::int64_t depth,
                   std::int64_t cols, float* out);
};

/// For this processor.
[[nodiscard]] ArrayMicrokernels array_microkernels();

}  // namespace voxlace::cpu
