#pragma once

#include <cstdint>

#include "backends/backend.h"

namespace voxlace {

/// A pattern as every product reads it, whatever format the caller holds.
struct CompressedRows {
  /// (rows + 1,) from 0, and (nnz,) of the same type: int32 unless a size needs int64. Entries from
  /// `indptr[rows]` on are padding.
  Array indptr;
  Array indices;
  std::int64_t cols = 0;
  /// What `ProductKernels::plan` gave.
  Array plan{};

  [[nodiscard]] std::int64_t rows() const { return indptr.size() - 1; }
  [[nodiscard]] std::int64_t nnz() const { return indices.size(); }
};

/// Operands have one type, and the result that type or its accumulator's. Each array is packed but
/// for its leading batch axis, whose stride is 0 where items share it. No result is empty.
struct ProductKernels : Kernels {
  /// How the work is shared out. Its shape follows from the pattern's shapes; it may be undefined.
  [[nodiscard]] virtual Array plan(const Context& ctx, const CompressedRows& pattern) const = 0;
  /// `out`, (B, rows, k), is the matrix with `values`, (B, nnz), times `x`, (B, cols, k).
  virtual void multiply(const Context& ctx, const CompressedRows& pattern, const Array& values,
                        const Array& x, const Array& out) const = 0;
  /// `out`, (B, nnz), is the product of `x`, (B, rows, k), and the transpose of `y`, (B, cols, k),
  /// at each entry, and zero in the padding.
  virtual void sample(const Context& ctx, const CompressedRows& pattern, const Array& x,
                      const Array& y, const Array& out) const = 0;
};

}  // namespace voxlace
