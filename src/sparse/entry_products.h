#pragma once

#include "voxlace/sparse_arrays.h"

// `multiply` and `sample` on a pattern, or its transpose, that has not been compressed. The CPU
// takes the entries as they lie, which for a vector is quicker than even the gather
// that a compressed pattern needs. For a batch, and on a GPU, each call compresses it.

namespace voxlace::sparse {

[[nodiscard]] Array multiply_entries(const Context& ctx, const Array& values, const Array& x,
                                     const Indices& indices, bool transposed);

[[nodiscard]] Array sample_entries(const Context& ctx, const Array& x, const Array& y,
                                   const Indices& indices, bool transposed);

}  // namespace voxlace::sparse
