#pragma once

#include <cstdint>

#include "backends/portable/epilogue.h"
#include "voxlace/dtype.h"

// The only SIMD code of the convolutions, compiled once for each instruction set.
//
// `Real` is the type of the sums. Operands come in words of the same size: one value each or, where
// the processor multiplies bfloat16, two that are adjacent in depth.

namespace voxlace::cpu {

/// Rows that one register tile covers.
inline constexpr int kTileRows = 6;

/// A matrix is stored as panels of `panel_width` columns, one after another and each row-major.
/// Columns are padded to whole vectors, so the last panel may be narrower.
struct PanelFormat {
  std::int64_t lanes;
  std::int64_t panel_width;
  /// Values in a word.
  std::int64_t word_values = 1;
  /// A panel's rows are padded with zeros to a multiple of this.
  std::int64_t depth_step = 1;
};

/// sums[r][n] += the sum over k, in order, of left[r][k * left_step] * right[k][n].
template <class Real>
struct RowProducts {
  /// `count` pointers each, a multiple of kTileRows / 2.
  const Real* const* left;
  Real* const* sums;
  std::int64_t count;
  std::int64_t left_step;
  /// (depth, width) in panels.
  const Real* right;
  std::int64_t depth;
  std::int64_t width;
  /// If not zero, `left` continues for this many pointers, whose rows are fetched ahead of use.
  std::int64_t fetch_ahead;
  /// If not null, the next call's `right`, which is fetched meanwhile.
  const Real* next_right = nullptr;
};

/// sums[c][n] += the sum over k, in order, of left[k][c] * right[k][n].
template <class Real>
struct OuterProducts {
  /// `depth` rows each, and `fetch_ahead` more, which are fetched that far ahead of use.
  const void* const* left;
  const void* const* right;
  std::int64_t depth;
  std::int64_t fetch_ahead;
  /// (height, width): an even count of rows, of whole vectors.
  Real* sums;
  std::int64_t height;
  std::int64_t width;
};

/// out[rows[i]] = any norm of sums[i], + residual[rows[i]], raised to `floor` where it is below.
template <class Real>
struct RowStores {
  /// (count, width)
  const Real* sums;
  std::int64_t width;
  const std::int32_t* rows;
  std::int64_t count;
  portable::NormFactors<Real> factors;
  /// May be null. It has the features' type, like `out`.
  const void* residual;
  Real floor;
  void* out;
  std::int64_t channels;
};

/// Copies rows of features into the words of panels that are `panel_width` wide, or as wide as is
/// left of `width`, and `depth` long. Padding is left as it is.
template <class Real>
struct RowGathers {
  /// One for each value of a word, for each of the panels' rows.
  const void* const* rows;
  std::int64_t channels;
  std::int64_t depth;
  Real* panels;
  std::int64_t panel_width;
  std::int64_t width;
};

template <class Real>
struct Microkernels {
  PanelFormat format;
  /// Rows and columns that `multiply_add` takes together.
  std::int64_t block_rows;
  std::int64_t block_columns;
  std::int64_t least_fetch_ahead;
  /// Output rows that make it worth reading the weights again.
  std::int64_t least_tile_rows;
  void (*multiply_add)(const RowProducts<Real>& products);
  /// Null unless the features have the type of the sums.
  void (*add_outer_products)(const OuterProducts<Real>& products);
  void (*store_rows)(const RowStores<Real>& stores);
  void (*gather_rows)(const RowGathers<Real>& gathers);
  /// A chain-free run of multiply-adds; returns the operations done.
  double (*saturate)(std::int64_t rounds);
};

/// An instruction set's kernels for each type of features.
struct Target {
  Microkernels<float> float16;
  Microkernels<float> bfloat16;
  Microkernels<float> float32;
  Microkernels<double> float64;
  const char* name;

  /// Calls `visitor(kernels)`.
  template <class Visitor>
  auto visit(DType dtype, const Visitor& visitor) const {
    if (dtype == DType::float64) return visitor(float64);
    return visitor(dtype == DType::float32   ? float32
                   : dtype == DType::float16 ? float16
                                             : bfloat16);
  }
};

/// The best that this processor has.
[[nodiscard]] Target best_target();

}  // namespace voxlace::cpu
