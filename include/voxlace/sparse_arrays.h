#pragma once

#include <cstdint>
#include <optional>

#include "voxlace/context.h"

// Sparse algebra on plain arrays, under sparse.h and every front end. Nothing is cached, result
// shapes follow from argument shapes, and nothing waits for the device unless it says so. Arrays
// may have any strides.

namespace voxlace::sparse {

enum class Format : std::uint8_t { csr, coo };

/// Where a matrix's entries are. Index arrays are int32 or int64.
struct Indices {
  Format format = Format::csr;
  /// CSR: `indptr`, (m + 1,). COO: (nnz,), or (B, nnz) for a pattern in each item of a batch.
  Array rows;
  /// (nnz,), or (B, nnz).
  Array cols;
  /// (m, n)
  Shape shape;
  /// COO only, optional: how many entries of each item are not padding, (1,) or (B,).
  Array active_nnz{};
  /// From `find_faults`; without it the indices are trusted. Kernels then read no entry of a matrix
  /// with a bad index.
  Array faults{};
  /// A promise that a COO's rows ascend, which saves products a gather.
  bool rows_ascend = false;

  [[nodiscard]] std::int64_t nnz() const { return cols.shape().back(); }
  /// B, if each item has its own pattern.
  [[nodiscard]] std::optional<std::int64_t> items() const {
    return cols.rank() == 2 ? std::optional(cols.rows()) : std::nullopt;
  }
};

/// Faults are int32 (kFaultWords,) on the device. The first word is zero if all is well.
inline constexpr std::int64_t kFaultWords = 10;

/// Checks types and shapes at once, and leaves the first bad index in the result.
[[nodiscard]] Array find_faults(const Context& ctx, const Indices& indices);

/// Waits for the device and throws what `faults` holds. Returns whether a COO's rows ascend.
bool check_faults(const Context& ctx, const Array& faults);

/// Fills packed `values` with NaN if the optional `faults` hold one.
void spoil(const Context& ctx, const Array& faults, const Array& values);
/// The same on a copy. This map is its own transpose.
[[nodiscard]] Array spoiled(const Context& ctx, const Array& faults, const Array& values);

/// Throws unless `values` are floats or complex numbers, (nnz,) or (B, nnz), that fit `indices`.
void check_values(const Indices& indices, const Array& values);

/// A pattern, or its transpose, as kernels read it. Only `compress` makes these.
struct Compressed {
  /// (rows + 1,) and (nnz,): int32 unless a size needs int64. Items that have their own patterns
  /// are the blocks of one block-diagonal matrix.
  Array indptr;
  Array indices;
  /// int32: the position of each entry among the caller's flattened values, if that order differs.
  /// It is (B, nnz) where items have their own patterns, else (nnz,).
  Array perm{};
  /// From `plan`. Without it, each product makes its own.
  Array plan{};
  /// Those of the indices. If they hold a fault, every result on this pattern is NaN.
  Array faults{};
  /// Of one item.
  Shape shape{};
};

/// Entries keep their order within a row, and padding stays at the end.
[[nodiscard]] Compressed compress(const Context& ctx, const Indices& indices, bool transposed);

/// `indptr` as `dtype`, or zeros if the optional `faults` tell of a bad index. Apart from narrowing
/// `indices`, this is all that `compress` does to a CSR that it does not transpose.
[[nodiscard]] Array guard_indptr(const Context& ctx, const Array& indptr, const Array& faults,
                                 DType dtype);

/// How this device shares out products. It may be undefined, and its shape is the device's choice.
[[nodiscard]] Array plan(const Context& ctx, const Compressed& pattern);

/// The rows by falling length, ties by row, in the type of `indptr`.
[[nodiscard]] Array row_order(const Context& ctx, const Array& indptr);

/// The COO that has a CSR's entries in the same order, with an active count.
[[nodiscard]] Indices expand_rows(const Context& ctx, const Indices& csr);

struct MergedIndices {
  /// Distinct entries in row-major order, padded to the same nnz. A COO has active counts.
  Indices indices;
  /// int32, flat: where each of the given entries went, or -1 for padding. See `sum_values`.
  Array slots;
};
[[nodiscard]] MergedIndices merge_duplicates(const Context& ctx, const Indices& indices);

/// The entries of `dense`, (m, n) or (B, m, n) of any type, that are not zero, in row-major order.
/// A COO's items get their own patterns, and a CSR's must agree. With `nnz` the result is padded,
/// and its `faults` tell of overflow; without, this waits for the count.
[[nodiscard]] Indices find_nonzeros(const Context& ctx, const Array& dense, Format format,
                                    std::optional<std::int64_t> nnz, DType index_dtype);

// Below, `values` are (nnz,) or (B, nnz) in the caller's order, and dense operands have a batch
// axis in front or none. A batch of one stands for any. Operands of different types are promoted,
// half types are summed in float32, and results hold zeros in the padding.

/// The matrix times `x`: (n,), (n, k) or (B, n, k). `dtype` is what operands are promoted to and
/// the result's type, and cannot be narrower than they are.
[[nodiscard]] Array multiply(const Context& ctx, const Compressed& pattern, const Array& values,
                             const Array& x, std::optional<DType> dtype = {});

/// The product of `x`, (m, k), and the transpose of `y`, (n, k), at each entry.
[[nodiscard]] Array sample(const Context& ctx, const Compressed& pattern, const Array& x,
                           const Array& y, std::optional<DType> dtype = {});

/// Over the entries of each row, for float values.
[[nodiscard]] Array row_softmax(const Context& ctx, const Compressed& pattern, const Array& values);

/// At each entry the sum of its row, for float values. This map is its own transpose.
[[nodiscard]] Array row_totals(const Context& ctx, const Compressed& pattern, const Array& values);

/// (m, n) or (B, m, n), and its transpose, which reads a dense matrix at each entry.
[[nodiscard]] Array densify(const Context& ctx, const Compressed& pattern, const Array& values);
[[nodiscard]] Array values_at(const Context& ctx, const Compressed& pattern, const Array& dense);

/// out[..., i] = values[..., index[i]], or zero where the int32 index is out of range.
[[nodiscard]] Array take_values(const Context& ctx, const Array& index, const Array& values);

/// Its transpose, (..., size). `is_distinct` promises that no index repeats, which saves a sort.
[[nodiscard]] Array sum_values(const Context& ctx, const Array& index, const Array& values,
                               std::int64_t size, bool is_distinct = false);

/// A copy of any array whose last axis is cut, or filled with zeros, to `size`.
[[nodiscard]] Array resize_entries(const Context& ctx, const Array& array, std::int64_t size);

}  // namespace voxlace::sparse
