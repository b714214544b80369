#pragma once

#include <cstdint>

#include "backends/backend.h"
#include "voxlace/pooling.h"

// The kernels of operators that keep channels apart. The rules of backend.h hold.

namespace voxlace {

/// What an output row makes of its edges (i, t), in each channel c.
enum class TapRule : std::uint8_t {
  sum,        ///< adds feats[i, c], times weights[t] if there are any
  depthwise,  ///< adds feats[i, c] * weights[t, c] to the bias
  max,
  argmax,  ///< `max`, and writes the row that won, or -1, to `winners`
  route,   ///< adds feats[i, c] where winners[i, c] is the output row
};

struct TapReduction {
  TapRule rule = TapRule::sum;
  /// For `sum`: divides by the edges or the weight present, unless that is zero.
  bool is_average = false;
  /// In the accumulator's type for `sum`, and the features' for `depthwise`.
  Array weights{};
  /// In the accumulator's type.
  Array bias{};
  Array winners{};
};

/// Calls `visitor.template operator()<Rule>()`.
template <class Visitor>
void visit_rule(TapRule rule, const Visitor& visitor) {
  switch (rule) {
    case TapRule::sum:
      return visitor.template operator()<TapRule::sum>();
    case TapRule::depthwise:
      return visitor.template operator()<TapRule::depthwise>();
    case TapRule::max:
      return visitor.template operator()<TapRule::max>();
    case TapRule::argmax:
      return visitor.template operator()<TapRule::argmax>();
    case TapRule::route:
      return visitor.template operator()<TapRule::route>();
  }
}

/// No result here is empty.
struct TapKernels : Kernels {
  virtual void reduce(const Context& ctx, const KernelRelation& relation, const Array& feats,
                      const TapReduction& reduction, const Array& out) const = 0;
  /// out[t, c] = the sum of feats[i, c] * grad[o, c] over tap t's edges, in the accumulator's type.
  /// Neither input is empty.
  virtual void depthwise_weight_grad(const Context& ctx, const KernelRelation& relation,
                                     const Array& feats, const Array& grad,
                                     const Array& out) const = 0;
};

/// `coords` are those of a set, whose padding rows have the batch index -1.
struct PoolingKernels : Kernels {
  /// One more than the highest batch index. Waits for the device.
  [[nodiscard]] virtual std::int64_t count_items(const Context& ctx, const Array& coords) const = 0;
  /// `out.winners` is defined for `max`.
  virtual void reduce_items(const Context& ctx, const Array& coords, const Array& feats,
                            PoolMode mode, const ReducedRows& out) const = 0;
  /// A group norm. `norm` has the accumulator's type, and a row in none of the `items` gets zeros.
  virtual void normalize_items(const Context& ctx, const Array& coords, const Array& feats,
                               std::int64_t items, std::int64_t groups, const Norm& norm,
                               const Array& out) const = 0;
  virtual void broadcast(const Context& ctx, const Array& coords, const Array& values,
                         BroadcastMode mode, const Array& feats, const Array& out) const = 0;
  virtual void tent_weights(const Context& ctx, const Axes& stride, const Array& out) const = 0;
  /// starts[r] = how many of the ascending `rows` are below r.
  virtual void row_starts(const Context& ctx, const Array& rows, const Array& starts) const = 0;
};

/// `ones`, `squares` and `bias` have the accumulator's type.
struct NormalizationKernels : Kernels {
  virtual void fill_ones(const Context& ctx, const Array& ones) const = 0;
  /// Sums the squares of (K, C_in, C_out) over C_in.
  virtual void sum_squares(const Context& ctx, const Array& weight, const Array& squares) const = 0;
  /// feats = feats / sqrt(squares + eps) + bias, but for the padding rows of `coords`.
  virtual void normalize(const Context& ctx, const Array& coords, const Array& squares, double eps,
                         const Array& bias, const Array& feats) const = 0;
};

namespace reference {
const TapKernels& tap_kernels();
}
namespace cpu {
const TapKernels& tap_kernels();
}
namespace cuda {
const TapKernels& tap_kernels();
}

}  // namespace voxlace
