#pragma once

#include <complex>
#include <vector>

#include "io/input.h"

namespace voxlace::io {

/// A matrix between a file and its arrays.
struct Entries {
  struct Entry {
    std::int64_t row;
    std::int64_t col;
    std::complex<double> value;
  };

  std::int64_t rows = 0;
  std::int64_t cols = 0;
  /// What the values were, and will be again.
  DType dtype = DType::float64;
  std::vector<Entry> list{};

  /// Throws if `file` cannot rightly hold that many.
  void reserve(const File& file, std::uint64_t count);
  /// Puts the entries in row-major order, and adds up duplicates in the order that they had.
  void merge();
  void transpose();

  /// In a merged matrix.
  [[nodiscard]] std::complex<double> at(std::int64_t row, std::int64_t col) const;

  [[nodiscard]] Array values() const;
  /// int32, unless a size needs int64.
  [[nodiscard]] Array indices(std::int64_t Entry::* which) const;
  [[nodiscard]] Array as_indices(const std::vector<std::int64_t>& numbers) const;
};

/// `count` times `times`, unless that many entries are beyond the limit.
std::int64_t checked_entries(const Origin& origin, std::int64_t count, std::int64_t times = 1);

/// The elements of a host array of any type, in row-major order.
[[nodiscard]] std::vector<std::complex<double>> complex_values(const Array& array);
[[nodiscard]] std::vector<std::int64_t> integer_values(const Array& array);

}  // namespace voxlace::io
