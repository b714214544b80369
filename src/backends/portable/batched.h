#pragma once

#include <cstdint>

#include "voxlace/array.h"

namespace voxlace::portable {

/// An operand with a leading batch axis.
template <class T>
struct Batched {
  const T* data;
  std::int64_t step;

  explicit Batched(const Array& array) : data(array.data<T>()), step(array.strides()[0]) {}

  VOXLACE_HD const T* operator[](std::int64_t item) const { return data + item * step; }
};

}  // namespace voxlace::portable
