#pragma once

#include <cstdint>

#include "voxlace/layers.h"

// Norms that measure the channels in one visit to the rows, and apply the result in a second. The
// rules of backend.h hold, `out` is not empty, and `norm` has no mean or variance.

namespace voxlace::cpu {

/// Measures the first `real_rows`.
void batch_norm(const Context& ctx, const Array& feats, std::int64_t real_rows, const Norm& norm,
                const Array& out);

/// A row of `coords` that is in none of the `items` gets zeros.
void group_norm(const Context& ctx, const Array& coords, const Array& feats, std::int64_t items,
                std::int64_t groups, const Norm& norm, const Array& out);

}  // namespace voxlace::cpu
