#pragma once

#include <algorithm>
#include <cstdint>

#include "backends/cuda/access.cuh"
#include "backends/cuda/ptx.cuh"
#include "backends/cuda/runtime.cuh"
#include "backends/portable/batched.h"
#include "backends/portable/search.h"
#include "backends/product_kernels.h"
#include "core/arithmetic.h"
#include "core/complex.h"

// What the products over int32 patterns share.

namespace voxlace::cuda {

using portable::Batched;

/// A pattern, and two ways to cut it into equal shares of work.
struct PlannedRows {
  /// Merged, a matrix is each row's entries and then one mark for its end. A tile has this many of
  /// the two together, so neither long rows nor runs of empty ones unbalance it.
  static constexpr int kTileItems = 128 * 11;

  const std::int32_t* indptr;
  const std::int32_t* indices;
  /// (tiles + 1,): the rows that end before each tile.
  std::int32_t* tile_rows;
  /// (segments,): the row of each segment's first entry if that is a long one, or else -1.
  std::int32_t* segment_rows;
  std::int32_t rows;
  std::int32_t nnz;
  std::int32_t tiles;
  /// A segment is this many entries: several times a mean row. Longer rows are called long.
  std::int32_t segment_size;
  std::int32_t segments;

  explicit PlannedRows(const CompressedRows& pattern)
      : indptr(pattern.indptr.data<std::int32_t>()),
        indices(pattern.indices.data<std::int32_t>()),
        tile_rows(pattern.plan.data<std::int32_t>()),
        rows(static_cast<std::int32_t>(pattern.rows())),
        nnz(static_cast<std::int32_t>(pattern.nnz())),
        tiles(static_cast<std::int32_t>(ceil_div(std::int64_t{rows} + nnz, kTileItems))) {
    // With few rows even a mean one is cut, or there would be too little to share out.
    constexpr std::int64_t kFewestSegments = 1024;
    const std::int64_t mean = nnz / std::max<std::int64_t>(rows, 2 * kFewestSegments);
    segment_size = static_cast<std::int32_t>(std::clamp<std::int64_t>(4 * mean, 64, 1024) / 8 * 8);
    segments = static_cast<std::int32_t>(ceil_div(nnz, segment_size));
    segment_rows = tile_rows == nullptr ? nullptr : tile_rows + tiles + 1;
  }

  /// The entries before a tile, padding included, given its `tile_rows`.
  __device__ int entries_before(int tile, int rows_before) const {
    return static_cast<int>(min(std::int64_t{tile} * kTileItems - rows_before, std::int64_t{nnz}));
  }

  /// The row that holds `entry`, known to be from `low` to `high`.
  __device__ int row_of(int entry, int low, int high) const {
    return portable::partition_point(low, high, [&](int row) { return indptr[row + 1] <= entry; });
  }
};

/// A packed result, of the operands' type or of their accumulator's.
template <class T>
struct Results {
  using Sum = Accumulator<T>;

  void* first;
  bool is_wide;

  explicit Results(const Array& array)
      : first(array.address()), is_wide(array.dtype() != dtype_of<T>()) {}

  template <int Width>
  __device__ void store(std::int64_t at, const Pack<Sum, Width>& sums) const {
    if constexpr (sizeof(T) == 2) {
      if (!is_wide) {
        Pack<T, Width> narrow;
#pragma unroll
        for (int i = 0; i < Width; ++i) narrow.at[i] = T(sums.at[i]);
        *reinterpret_cast<Pack<T, Width>*>(static_cast<T*>(first) + at) = narrow;
        return;
      }
    }
    *reinterpret_cast<Pack<Sum, Width>*>(static_cast<Sum*>(first) + at) = sums;
  }

  __device__ void store(std::int64_t at, Sum sum) const { store<1>(at, {sum}); }
};

template <class Sum>
__device__ void add_product(Sum& sum, Sum a, Sum b) {
  if constexpr (ComplexNumber<Sum>) {
    sum = {fma(-a.im, b.im, fma(a.re, b.re, sum.re)), fma(a.im, b.re, fma(a.re, b.im, sum.im))};
  } else {
    sum = fma(a, b, sum);
  }
}

/// Calls `visitor.template operator()<T, Width>()`, with packs of 16 bytes if the rows of both
/// arrays allow that, and of one value if not.
template <class Visitor>
void visit_row_packs(const Array& x, const Array& other, const Visitor& visitor) {
  visit_float_or_complex(x.dtype(), [&]<class T>() {
    constexpr int kWidth = 16 / sizeof(T);
    const auto is_aligned = [](const Array& array) {
      const auto first = reinterpret_cast<std::uintptr_t>(array.address()) / size_of(array.dtype());
      return (first | array.strides()[0] | array.shape()[2]) % kWidth == 0;
    };
    if (is_aligned(x) && is_aligned(other)) {
      visitor.template operator()<T, kWidth>();
    } else {
      visitor.template operator()<T, 1>();
    }
  });
}

// As `ProductKernels` has them.
void multiply_vectors(const Context& ctx, const PlannedRows& pattern, const Array& values,
                      const Array& x, const Array& out);
void multiply_matrices(const Context& ctx, const PlannedRows& pattern, const Array& values,
                       const Array& x, const Array& out);
void sample_products(const Context& ctx, const PlannedRows& pattern, const Array& x, const Array& y,
                     const Array& out);

}  // namespace voxlace::cuda
