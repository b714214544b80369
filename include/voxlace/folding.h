#pragma once

#include <utility>

#include "voxlace/layers.h"

namespace voxlace {

/// The float64 weight and bias that do the work of a layer and of the batch norm after it, whose
/// mean and variance must be given. The weight's last axis is the output channels, and the bias may
/// be left out. All arrays are on the CPU.
///
/// `pack_weight` does the same on any device. This serves kernels that take plain weights.
[[nodiscard]] std::pair<Array, Array> fold_norm(const Array& weight, const Array& bias,
                                                const Norm& norm);

}  // namespace voxlace
