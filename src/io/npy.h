#pragma once

#include <optional>
#include <string>

#include "io/input.h"
#include "io/python_literal.h"

// NumPy's .npy: a header that is written in Python, and then the array's bytes.

namespace voxlace::io {

struct NpyHeader {
  /// A type such as "<f4", or for records a list of names and types.
  PythonLiteral description;
  Shape shape;
  bool fortran_order = false;
};

struct NpyType {
  std::size_t size = 0;
  /// Nothing for text, times, objects and other values that are not plain numbers.
  std::optional<DType> dtype;
  bool big_endian = false;

  [[nodiscard]] bool is_real() const { return dtype && !is_complex(*dtype); }
};

/// Leaves `input` at the array's first byte.
[[nodiscard]] NpyHeader read_npy_header(Input& input);

/// Reads a description such as "<f4", "|S10" or "<M8[ns]".
[[nodiscard]] NpyType npy_type(const Origin& origin, const PythonLiteral& description);
[[nodiscard]] Shape npy_shape(const Origin& origin, const PythonLiteral& literal);

/// A whole array of numbers. It is packed unless the file is in Fortran order.
[[nodiscard]] Array read_npy_array(Input& input);

/// The type that stores `dtype`: NumPy has no bfloat16.
[[nodiscard]] DType npy_storable(DType dtype);
/// Such as '<f4', with its quotes.
[[nodiscard]] std::string npy_description(DType dtype);
[[nodiscard]] std::string format_npy_header(const std::string& description, const Shape& shape);

}  // namespace voxlace::io
