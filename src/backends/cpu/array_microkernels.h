#pragma once

#include <cstdint>

namespace voxlace::cpu {

/// Packed (rows, depth) by (depth, cols), none of them 0, with this processor's widest vectors.
void multiply_matrices(const float* lhs, const float* rhs, std::int64_t rows, std::int64_t depth,
                       std::int64_t cols, float* out);

}  // namespace voxlace::cpu
