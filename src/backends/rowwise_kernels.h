#pragma once

#include <cstdint>

#include "backends/backend.h"
#include "voxlace/join.h"
#include "voxlace/layers.h"

// The kernels behind join.h and layers.h. The rules of backend.h apply.

namespace voxlace {

enum class NormKind : std::uint8_t { batch, layer, rms };

struct RowwiseKernels : Kernels {
  /// `fill` where the cell is present and `index` is negative, else the row of `rows`.
  virtual void fill_missing(const Context& ctx, const Array& cells, const Array& index,
                            const Array& rows, double fill, const Array& out) const = 0;
  virtual void combine(const Context& ctx, BinaryOp op, const Array& lhs, const Array& rhs,
                       const Array& out) const = 0;
  /// The arrays of `norm` have any float type.
  virtual void normalize(const Context& ctx, NormKind kind, const Array& feats, const Norm& norm,
                         const Array& active_rows, const Array& out) const = 0;
};

}  // namespace voxlace
