#pragma once

#include <cstdint>

#include "voxlace/layers.h"

namespace voxlace {

/// `batch_norm` with a mean and a variance for each batch item of `set`, and each of `groups` equal
/// runs of channels. Padding rows get zeros.
[[nodiscard]] Array group_norm(const Context& ctx, const CoordinateSet& set, const Array& feats,
                               std::int64_t groups, std::int64_t batch_size, const Norm& norm = {});

}  // namespace voxlace
