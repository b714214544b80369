#pragma once

#include <cstdint>

#include "backends/backend.h"
#include "core/arithmetic.h"
#include "voxlace/join.h"
#include "voxlace/layers.h"

// The kernels behind join.h and layers.h. The rules of backend.h apply.

namespace voxlace {

enum class NormKind : std::uint8_t { batch, layer, rms };

/// Of `norm_factors`: means, scales and shifts, padded with zeros for the widest load of a kernel.
inline Shape factors_shape(std::int64_t channels) { return {3, round_up(channels, 16)}; }

struct RowwiseKernels : Kernels {
  /// `fill` where the cell is present and `index` is negative, else the row of `rows`.
  virtual void fill_missing(const Context& ctx, const Array& cells, const Array& index,
                            const Array& rows, double fill, const Array& out) const = 0;
  virtual void combine(const Context& ctx, BinaryOp op, const Array& lhs, const Array& rhs,
                       const Array& out) const = 0;
  /// The arrays of `norm` have any float type.
  virtual void normalize(const Context& ctx, NormKind kind, const Array& feats, const Norm& norm,
                         const Array& active_rows, const Array& out) const = 0;
  /// Likewise. `out` has the `factors_shape`, and the type of the features' accumulator.
  virtual void norm_factors(const Context& ctx, const Norm& norm, DType feature_dtype,
                            const Array& out) const = 0;
  virtual void apply_epilogue(const Context& ctx, const Array& feats, const Epilogue& epilogue,
                              const Array& out) const = 0;
};

}  // namespace voxlace
