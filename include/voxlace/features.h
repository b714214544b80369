#pragma once

#include <cstdint>
#include <span>

#include "voxlace/context.h"

// Row-by-row operators on float (N, C) features, for programs that have no framework.

namespace voxlace {

enum class ActivationKind : std::uint8_t {
  none,
  relu,
  leaky_relu,
  silu,
  gelu,
  sigmoid,
  tanh,
  gelu_tanh,  ///< GELU's approximation through tanh
  gelu_fast,  ///< x * sigmoid(1.702 x)
  softplus,   ///< log(1 + exp(beta x)) / beta, or x where beta x is above the threshold
  exp,
  round,  ///< to the nearest integer, and halves to the even one
};

struct Activation {
  ActivationKind kind = ActivationKind::none;
  /// For `leaky_relu`: the slope below zero.
  double slope = 0.01;
  /// For `softplus`; beta is positive.
  double beta = 1;
  double threshold = 20;
};

/// Throws unless `activation` can be applied.
void check_activation(const Activation& activation);

/// activation(feats * scale + shift + residual); what is left out has no effect.
struct Elementwise {
  /// (C,) of any float type.
  Array scale{};
  Array shift{};
  /// Shaped and typed like the features.
  Array residual{};
  Activation activation{};
};

[[nodiscard]] Array elementwise(const Context& ctx, const Array& feats, const Elementwise& steps);

/// The gradient of a ReLU's input: `grad` where its `result` is not zero, and else zero.
[[nodiscard]] Array relu_grad(const Context& ctx, const Array& result, const Array& grad);

/// The channels of `parts` side by side. They have one type and one row count.
[[nodiscard]] Array cat_channels(const Context& ctx, std::span<const Array> parts);

/// exp(x) / sum(exp(x)) over the channels of each row.
[[nodiscard]] Array softmax_channels(const Context& ctx, const Array& scores);

/// int32 labels: for each entry of int32 `rows`, the first greatest channel of that row of
/// `scores`, or -1 if there is no such row. With `rows` left out, one label for each row.
[[nodiscard]] Array argmax_channels(const Context& ctx, const Array& scores,
                                    const Array& rows = {});

}  // namespace voxlace
