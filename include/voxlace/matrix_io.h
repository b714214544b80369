#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "voxlace/io.h"
#include "voxlace/sparse.h"

// Matrix Market files (.mtx, .mm, and either with .gz) and SciPy's .npz.

namespace voxlace::io {

/// A matrix on the host, with symmetry expanded, duplicates added and entries in row-major order.
/// Integers and patterns become float64. Of the options, only the decimal mark applies.
[[nodiscard]] COO read_matrix(const std::filesystem::path& path, const ReadOptions& options = {});
[[nodiscard]] COO read_matrix(const File& file, const ReadOptions& options);

/// Words as the formats spell them. An empty one takes the default, which is named first.
struct MatrixOptions {
  /// Matrix Market: coordinate or array. SciPy: the matrix's own, csr, csc, coo, bsr or dia.
  std::string format{};
  /// Matrix Market only: real or complex as the values are, integer or pattern.
  std::string field{};
  /// Matrix Market only: general, symmetric, skew-symmetric or hermitian.
  std::string symmetry{};
};

/// Writes one matrix that is on the host, with duplicates added. A matrix that is not of the field
/// or symmetry asked for is refused; a pattern drops the values.
void write_matrix(const std::filesystem::path& path, const SparseMatrix& matrix,
                  const MatrixOptions& options = {});

/// By its name or, for an .npz, by the arrays in it.
[[nodiscard]] bool holds_matrix(const std::filesystem::path& path);

}  // namespace voxlace::io
