#pragma once

#include "backends/cpu/sparse/entry_reader.h"

// Products that take the entries in the order that they have, with nothing sorted or gathered.
// Operands are packed, and of one float or complex type that is no half type.

namespace voxlace::cpu {

/// `out`, (m, k), is the matrix with `values`, (nnz,), times `x`, (n, k).
void multiply_entries(const Context& ctx, const EntryReader& entries, const Array& values,
                      const Array& x, const Array& out);

/// `out`, (nnz,), is the product of `x`, (m, k), and the transpose of `y`, (n, k), at each entry,
/// and zero in the padding.
void sample_entries(const EntryReader& entries, const Array& x, const Array& y, const Array& out);

}  // namespace voxlace::cpu
