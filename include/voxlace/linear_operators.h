#pragma once

#include <cstdint>
#include <optional>

#include "voxlace/linear_map.h"
#include "voxlace/neighbors.h"
#include "voxlace/pooling.h"
#include "voxlace/sparse.h"
#include "voxlace/tridiagonal.h"

// The library's operators as maps from one array to one.

namespace voxlace::linear {

/// On (n,), or with `columns` on (n, columns). A batch of matrices acts on (B, n, columns).
[[nodiscard]] LinearMap as_map(const SparseMatrix& a, std::optional<std::int64_t> columns = {});
/// The same, through a CSR copy of `dense`, (m, n). Waits for the device.
[[nodiscard]] LinearMap as_map(const Context& ctx, const Array& dense,
                               std::optional<std::int64_t> columns = {});

/// Solves A x = b for `b` of (..., m), or with `columns` of (..., m, columns).
[[nodiscard]] LinearMap tridiagonal_inverse(const Tridiagonal& a,
                                            std::optional<std::int64_t> columns = {});

/// `convolve` on features of the weight's type, with a copy of the weight for the transpose.
[[nodiscard]] LinearMap convolution(const Context& ctx, const KernelRelation& relation,
                                    const Array& weight, std::int64_t groups = 1);

/// The (rows, channels) features that a map acts on, channel by channel.
struct Channels {
  std::int64_t count = 1;
  DType dtype = DType::float32;
};

/// A sum or an average; a maximum is not linear. Making an average waits for the device.
[[nodiscard]] LinearMap pooling(const Context& ctx, const KernelRelation& relation, PoolMode mode,
                                const Channels& channels = {});

/// `gather_rows`.
[[nodiscard]] LinearMap gather(const RowMap& rows, const Channels& channels = {});
/// The source row of each edge.
[[nodiscard]] LinearMap gather(const NeighborRelation& relation, const Channels& channels = {});
/// The input row of each edge. Waits for the device.
[[nodiscard]] LinearMap gather(const Context& ctx, const KernelRelation& relation,
                               const Channels& channels = {});

}  // namespace voxlace::linear
