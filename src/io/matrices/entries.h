#pragma once

#include <complex>
#include <vector>

#include "io/input.h"
#include "io/matrices/triplets.h"

namespace voxlace::io {

/// A matrix on its way into a file.
struct Entries {
  using Entry = Triplet;

  std::int64_t rows = 0;
  std::int64_t cols = 0;
  /// What the values were, and will be again.
  DType dtype = DType::float64;
  std::vector<Entry> list{};

  /// Adds the entries of a COO on the host, but for its padding.
  void append(const COO& matrix);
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

/// Throws if `file` cannot rightly hold that many entries.
void check_capacity(const File& file, std::int64_t count);

/// The elements of a host array of any type, in row-major order.
class Numbers {
 public:
  explicit Numbers(const Array& array);

  [[nodiscard]] std::complex<double> operator[](std::int64_t i) const {
    return wide_.dtype() == DType::float64 ? wide_.data<double>()[i]
                                           : wide_.data<std::complex<double>>()[i];
  }

 private:
  Array wide_;
};

[[nodiscard]] std::vector<std::int64_t> integer_values(const Array& array);

}  // namespace voxlace::io
