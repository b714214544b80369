#pragma once

#include <utility>

#include "voxlace/layers.h"

namespace voxlace::host {

/// The weight and bias that also do the work of `norm`, or those given if it has no statistics.
[[nodiscard]] std::pair<Array, Array> folded(const Context& ctx, const Array& weight,
                                             const Array& bias, const Norm& norm,
                                             DType feature_dtype);

}  // namespace voxlace::host
