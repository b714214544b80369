#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>

#include "voxlace/sparse_arrays.h"

// Sparse matrices. Values are floats or complex numbers, (nnz,) or a batch (B, nnz); indices are
// int32 or int64, and must not be written once a matrix has them. Entries need not be sorted,
// duplicates add up, stored zeros stay, and no operation sees the padding at the arrays' tail.

namespace voxlace {

/// When a GPU's matrix is checked: `now` waits and throws. `later` leaves that to the next call
/// that waits, and until then a matrix with a fault gives NaN. The CPU always throws at once.
enum class Validate : std::uint8_t { now, later };

struct TransposeInfo {
  Array indptr;
  Array indices;
  Array row_order;
  /// Stable: the transpose in compressed rows has `values[..., perm]`.
  Array perm;
};

struct FromDenseOptions {
  /// Pads the entries to this many; more are an error.
  std::optional<std::int64_t> nnz{};
  DType index_dtype = DType::int32;
  /// With `later` and `nnz`, nothing waits for the device.
  Validate validate = Validate::now;
};

class CSR;
class COO;

/// What CSR and COO have in common. Copies share the pattern and all that is cached on it.
class SparseMatrix {
 public:
  /// (m, n), without the batch.
  [[nodiscard]] const Shape& shape() const { return pattern().shape; }
  /// Stored entries of one item, padding included.
  [[nodiscard]] std::int64_t nnz() const { return pattern().nnz(); }
  [[nodiscard]] const Array& values() const { return values_; }
  [[nodiscard]] DType dtype() const { return values_.dtype(); }
  [[nodiscard]] Device device() const { return values_.device(); }

  [[nodiscard]] const sparse::Indices& pattern() const;
  /// Built at the first use and kept, as is all that follows from the pattern alone.
  [[nodiscard]] const sparse::Compressed& compressed(const Context& ctx, bool transposed) const;

  /// Waits for the device, and throws what `Validate::later` found.
  void check(const Context& ctx) const;

  /// (m, n), or (B, m, n).
  [[nodiscard]] Array todense(const Context& ctx) const;
  /// Entries keep their order within a row. Items with their own patterns have no CSR form.
  [[nodiscard]] CSR tocsr(const Context& ctx) const;
  [[nodiscard]] COO tocoo(const Context& ctx) const;

  /// The rows by falling length, ties by row.
  [[nodiscard]] const Array& row_order(const Context& ctx) const;
  [[nodiscard]] const TransposeInfo& transpose_info(const Context& ctx) const;

 protected:
  struct Pattern;

  SparseMatrix(const Context& ctx, sparse::Indices indices, Array values, Validate validate);
  SparseMatrix(std::shared_ptr<Pattern> pattern, Array values);

  [[nodiscard]] static SparseMatrix from_dense(const Context& ctx, const Array& dense,
                                               sparse::Format format,
                                               const FromDenseOptions& options);
  /// The pattern alone, for `revalued` to complete.
  [[nodiscard]] static SparseMatrix from_mask(const Context& ctx, const Array& mask,
                                              sparse::Format format,
                                              const FromDenseOptions& options);
  [[nodiscard]] SparseMatrix revalued(Array values) const;
  [[nodiscard]] SparseMatrix transposed(const Context& ctx) const;
  [[nodiscard]] SparseMatrix merged(const Context& ctx) const;
  [[nodiscard]] SparseMatrix padded(const Context& ctx, std::int64_t multiple) const;

 private:
  std::shared_ptr<Pattern> pattern_;
  Array values_;
};

/// The operations that keep a matrix's format.
template <class Self, sparse::Format kFormat>
class FormattedMatrix : public SparseMatrix {
 public:
  /// The entries of `dense`, (m, n) or (B, m, n), that are not zero, in row-major order. NaN
  /// counts. A CSR's items must have one pattern; a COO's get their own.
  [[nodiscard]] static Self fromdense(const Context& ctx, const Array& dense,
                                      const FromDenseOptions& options = {}) {
    return Self(from_dense(ctx, dense, kFormat, options));
  }

  /// Keeps the pattern and all that is cached on it.
  [[nodiscard]] Self with_values(Array values) const { return Self(revalued(std::move(values))); }
  /// One gather for a CSR, once its pattern has been transposed. A COO swaps its arrays.
  [[nodiscard]] Self T(const Context& ctx) const { return Self(transposed(ctx)); }
  /// Distinct entries in row-major order, without padding. Waits for the device.
  [[nodiscard]] Self sum_duplicates(const Context& ctx) const { return Self(merged(ctx)); }
  /// Adds padding until `nnz` is a multiple of `multiple`.
  [[nodiscard]] Self pad_nnz(const Context& ctx, std::int64_t multiple) const {
    return Self(padded(ctx, multiple));
  }

 private:
  friend Self;
  using SparseMatrix::SparseMatrix;
  explicit FormattedMatrix(SparseMatrix matrix) : SparseMatrix(std::move(matrix)) {}
};

/// Row i holds the entries from indptr[i] to before indptr[i + 1]; any after the last are padding.
class CSR : public FormattedMatrix<CSR, sparse::Format::csr> {
 public:
  CSR(const Context& ctx, Array indptr, Array indices, Array values, const Shape& shape,
      Validate validate = Validate::now);

  /// Ones of type `dtype` where `mask`, (m, n) of any type, is not zero.
  [[nodiscard]] static CSR frommask(const Context& ctx, const Array& mask,
                                    DType dtype = DType::float32,
                                    const FromDenseOptions& options = {});

  [[nodiscard]] const Array& indptr() const { return pattern().rows; }
  [[nodiscard]] const Array& indices() const { return pattern().cols; }

 private:
  friend SparseMatrix;
  friend FormattedMatrix;
  explicit CSR(SparseMatrix matrix) : FormattedMatrix(std::move(matrix)) {}
};

/// `rows` and `cols` are (nnz,), or (B, nnz) if each item has its own pattern.
class COO : public FormattedMatrix<COO, sparse::Format::coo> {
 public:
  /// Entries from `active_nnz`, (1,) or (B,), on are padding.
  COO(const Context& ctx, Array rows, Array cols, Array values, const Shape& shape,
      Array active_nnz = {}, Validate validate = Validate::now);

  [[nodiscard]] const Array& rows() const { return pattern().rows; }
  [[nodiscard]] const Array& cols() const { return pattern().cols; }
  /// Not defined if there is no padding.
  [[nodiscard]] const Array& active_nnz() const { return pattern().active_nnz; }

 private:
  friend SparseMatrix;
  friend FormattedMatrix;
  explicit COO(SparseMatrix matrix) : FormattedMatrix(std::move(matrix)) {}
};

struct MatmulOptions {
  /// Does not conjugate.
  bool transpose = false;
  /// The type that operands are promoted to, and the result's.
  std::optional<DType> compute_dtype{};
};

/// `a` times `x`: (n,), (n, k) or (B, n, k). The result has a batch axis if either has one.
[[nodiscard]] Array matmul(const Context& ctx, const SparseMatrix& a, const Array& x,
                           const MatmulOptions& options = {});

/// `a`'s pattern with the entries of x yᵀ, for `x`, (m, k), and `y`, (n, k), or batches of them.
template <std::derived_from<SparseMatrix> Matrix>
[[nodiscard]] Matrix sddmm(const Context& ctx, const Matrix& a, const Array& x, const Array& y,
                           std::optional<DType> compute_dtype = {}) {
  return a.with_values(sparse::sample(ctx, a.compressed(ctx, false), x, y, compute_dtype));
}

/// Over each row's stored entries.
template <std::derived_from<SparseMatrix> Matrix>
[[nodiscard]] Matrix softmax(const Context& ctx, const Matrix& a) {
  return a.with_values(sparse::row_softmax(ctx, a.compressed(ctx, false), a.values()));
}

}  // namespace voxlace
