#pragma once

#include <cstdint>

#include "backends/product_kernels.h"
#include "voxlace/sparse_arrays.h"

// The kernels behind sparse_arrays.h. The rules of backend.h apply, and index arrays are int32 or
// int64 in any mixture.

namespace voxlace {

enum class SparseFault : std::int32_t {
  none,
  indptr_start,
  indptr_beyond,
  indptr_falls,
  active_nnz,
  row,
  col,
  index,
  // Those above are bad indices. These leave a pattern that is safe to use.
  items_differ,
  overflow,
};

/// What an array of faults holds. It starts as zeros.
struct SparseFaultRecord {
  SparseFault kind;
  std::uint32_t rows_fall;
  std::uint64_t position;
  /// -1 where items share their pattern.
  std::int64_t item;
  std::int64_t value;
  std::int64_t limit;

  [[nodiscard]] VOXLACE_HD bool has_bad_index() const {
    return kind != SparseFault::none && kind < SparseFault::items_differ;
  }
};
static_assert(sizeof(SparseFaultRecord) == sparse::kFaultWords * sizeof(std::int32_t));

struct PatternKernels : Kernels {
  virtual void find_faults(const Context& ctx, const sparse::Indices& indices,
                           const Array& faults) const = 0;
  /// Converts between index types, and writes zeros if the optional `faults` tell of a bad index.
  virtual void copy_indices(const Context& ctx, const Array& source, const Array& faults,
                            const Array& target) const = 0;
  /// Fills the `indptr`, `indices` and `perm` of `out`.
  virtual void compress(const Context& ctx, const sparse::Indices& indices, bool transposed,
                        const sparse::Compressed& out) const = 0;
  virtual void row_order(const Context& ctx, const Array& indptr, const Array& out) const = 0;
  /// Zeros in the padding.
  virtual void expand_rows(const Context& ctx, const sparse::Indices& csr,
                           const Array& rows) const = 0;
  /// The index arrays of `out` start as zeros.
  virtual void merge_duplicates(const Context& ctx, const sparse::Indices& indices,
                                const sparse::MergedIndices& out) const = 0;

  /// For `dense`, (B, m, n), gives what `write_nonzeros` needs. The `value` of `faults` gets the
  /// count of the fullest item, which overflows above `capacity`.
  [[nodiscard]] virtual Array count_nonzeros(const Context& ctx, const Array& dense,
                                             sparse::Format format, std::int64_t capacity,
                                             const Array& faults) const = 0;
  /// The index arrays of `out` start as zeros.
  virtual void write_nonzeros(const Context& ctx, const Array& dense, const Array& counts,
                              const sparse::Indices& out) const = 0;
};

/// Kernels that move floats or complex numbers. `values` and `out` are (B, entries) unless dense.
struct EntryKernels : Kernels {
  /// `out` has any shape, and may hold indices too.
  virtual void fill(const Context& ctx, std::int64_t value, const Array& out) const = 0;
  /// Fills `out`, of any shape, with NaN unless the first word of `faults` is zero.
  virtual void spoil(const Context& ctx, const Array& faults, const Array& out) const = 0;
  virtual void take(const Context& ctx, const Array& index, const Array& values,
                    const Array& out) const = 0;
  /// `out` starts as zeros if `is_distinct`.
  virtual void sum(const Context& ctx, const Array& index, const Array& values, bool is_distinct,
                   const Array& out) const = 0;
  /// Adds to `dense`, (B, m, n) of no half type. If `pattern` has more than m rows, it holds the B
  /// items as blocks, and `values` has one row.
  virtual void densify(const Context& ctx, const CompressedRows& pattern, const Array& values,
                       const Array& dense) const = 0;
  /// The reverse, for a `dense` of any strides and float or complex type.
  virtual void values_at(const Context& ctx, const CompressedRows& pattern, const Array& dense,
                         const Array& out) const = 0;
};

/// `values` and `out` are float32 or float64 (B, nnz), and not empty. Padding is not written.
struct SparseRowKernels : Kernels {
  virtual void softmax(const Context& ctx, const Array& indptr, const Array& values,
                       const Array& out) const = 0;
  virtual void totals(const Context& ctx, const Array& indptr, const Array& values,
                      const Array& out) const = 0;
};

struct SparseKernels {
  const PatternKernels& patterns;
  const EntryKernels& entries;
  const SparseRowKernels& rows;
  const ProductKernels& products;
};

}  // namespace voxlace
