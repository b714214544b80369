#pragma once

#include <complex>

#include "voxlace/sparse.h"

namespace voxlace::io {

struct Triplet {
  std::int64_t row;
  std::int64_t col;
  std::complex<double> value;
};

[[nodiscard]] inline DType in_double(DType dtype) {
  return is_complex(dtype) ? DType::complex128 : DType::float64;
}

/// Gathers entries in any order, straight into the arrays of a COO in double precision.
class Triplets {
 public:
  /// `dtype` is that of the merged values.
  Triplets(const Shape& shape, DType dtype, std::int64_t capacity);

  /// The entry lies within the shape, and there is room for it.
  void add(const Triplet& entry) {
    if (rows_.dtype() == DType::int32) {
      rows_.data<std::int32_t>()[count_] = static_cast<std::int32_t>(entry.row);
      cols_.data<std::int32_t>()[count_] = static_cast<std::int32_t>(entry.col);
    } else {
      rows_.data<std::int64_t>()[count_] = entry.row;
      cols_.data<std::int64_t>()[count_] = entry.col;
    }
    if (values_.dtype() == DType::float64) {
      values_.data<double>()[count_] = entry.value.real();
    } else {
      values_.data<std::complex<double>>()[count_] = entry.value;
    }
    ++count_;
  }

  /// In row-major order, with duplicates added up in the order that they had.
  [[nodiscard]] COO merged() const;

 private:
  Shape shape_;
  DType dtype_;
  Array rows_;
  Array cols_;
  Array values_;
  std::int64_t count_ = 0;
};

}  // namespace voxlace::io
