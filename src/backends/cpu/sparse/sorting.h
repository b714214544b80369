#pragma once

#include "backends/sparse_kernels.h"

// The kernels of these names in `PatternKernels`, for a pattern that an `EntryReader` can read.

namespace voxlace::cpu {

void compress(const Context& ctx, const sparse::Indices& indices, bool transposed,
              const sparse::Compressed& out);

void expand_rows(const sparse::Indices& csr, const Array& rows);

/// Takes memory for each row, also of a COO.
void merge_duplicates(const Context& ctx, const sparse::Indices& indices,
                      const sparse::MergedIndices& out);

}  // namespace voxlace::cpu
