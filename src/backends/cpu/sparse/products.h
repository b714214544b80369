#pragma once

#include <cstdint>

#include "backends/product_kernels.h"

namespace voxlace::cpu {

const ProductKernels& product_kernels();

/// A place on the way through a pattern's rows and entries.
struct Cut {
  std::int64_t row;
  std::int64_t entry;
};

/// One task's part of a pattern: the rest of row `begin.row` and all rows before `end.row`, then
/// that row's entries before `end.entry`.
template <class Index>
struct Share {
  const Index* indptr;
  const Index* indices;
  Cut begin;
  Cut end;
};

/// `x` and `out` have `depth` columns. The unfinished last row, if it has entries, goes to `carry`.
template <class T, class Index = std::int32_t>
struct ShareProduct : Share<Index> {
  const T* values;
  const T* x;
  std::int64_t depth;
  T* out;
  T* carry;
};

template <class T, class Index = std::int32_t>
struct ShareSamples : Share<Index> {
  const T* x;
  const T* y;
  std::int64_t depth;
  T* out;
};

template <class T, class Index = std::int32_t>
struct ShareKernels {
  void (*multiply)(const ShareProduct<T, Index>&);
  void (*sample)(const ShareSamples<T, Index>&);
};

/// For this processor, and float or double.
template <class Real>
[[nodiscard]] ShareKernels<Real> vector_share_kernels();

}  // namespace voxlace::cpu
