#pragma once

#include <cstdint>

#include "backends/backend.h"
#include "core/arithmetic.h"
#include "voxlace/join.h"
#include "voxlace/layers.h"

// The kernels behind join.h and layers.h. The rules of backend.h apply.

namespace voxlace {

enum class NormKind : std::uint8_t { batch, layer, rms };

/// Each row of a norm's factors is followed by zeros up to a multiple of this, for whole loads.
inline constexpr std::int64_t kFactorStep = 16;

/// (3, C), for the means, the scales and the shifts.
inline Array empty_factors(const Context& ctx, std::int64_t channels, DType feature_dtype) {
  return ctx.empty({3, round_up(channels, kFactorStep)}, accumulator_of(feature_dtype))
      .slice(1, 0, channels);
}

struct RowwiseKernels : Kernels {
  /// `fill` where the cell is present and `index` is negative, else the row of `rows`.
  virtual void fill_missing(const Context& ctx, const Array& cells, const Array& index,
                            const Array& rows, double fill, const Array& out) const = 0;
  virtual void combine(const Context& ctx, BinaryOp op, const Array& lhs, const Array& rhs,
                       const Array& out) const = 0;
  /// Of the rows that two int32 indices name, with zeros for -1.
  virtual void combine_rows(const Context& ctx, BinaryOp op, const Array& lhs,
                            const Array& lhs_index, const Array& rhs, const Array& rhs_index,
                            const Array& out) const = 0;
  /// The arrays of `norm` have any float type.
  virtual void normalize(const Context& ctx, NormKind kind, const Array& feats, const Norm& norm,
                         const Array& active_rows, const Array& out) const = 0;
  /// Likewise. `out` is from `empty_factors`.
  virtual void norm_factors(const Context& ctx, const Norm& norm, DType feature_dtype,
                            const Array& out) const = 0;
  virtual void apply_epilogue(const Context& ctx, const Array& feats, const Epilogue& epilogue,
                              const Array& out) const = 0;
};

}  // namespace voxlace
