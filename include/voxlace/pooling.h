#pragma once

#include <cstdint>
#include <optional>

#include "voxlace/tensor.h"

// A row is summed in a fixed order of taps, and half types accumulate in float32. A row with no
// edge and a padding row get zeros. In a maximum NaN wins, and ties go to the lowest row.

namespace voxlace {

enum class PoolMode : std::uint8_t { sum, avg, max };

/// Reduces feats[i] over the edges (i, o, t) of each output row, channel by channel. `tap_weights`,
/// float (K,), multiplies the terms of a sum or an average; an average divides by the weight that
/// is present. The gradient of a sum is the same sum over `relation.T()`.
[[nodiscard]] Array pool_features(const Context& ctx, const KernelRelation& relation,
                                  const Array& feats, PoolMode mode = PoolMode::sum,
                                  const Array& tap_weights = {});

/// The maxima, with the input row that each came from.
[[nodiscard]] ReducedRows max_pool_with_winners(const Context& ctx, const KernelRelation& relation,
                                                const Array& feats);

/// The gradient of that maximum, (n_in, C): each entry of `grad` is added to the row that won.
[[nodiscard]] Array max_pool_grad(const Context& ctx, const KernelRelation& relation,
                                  const Array& grad, const Array& winners);

/// The kernel of linear up-sampling: 2 * stride - 1 taps on each axis, centred on the coarse cell.
[[nodiscard]] KernelSpec tent_kernel(const Axes& stride);
/// Its tap weights as float64 (K,), for a stride with a value for each axis.
[[nodiscard]] Array tent_weights(const Context& ctx, const Axes& stride);

// On tensors of 2 to 4 dimensions, with relations from the tensor's manager. `target` fixes the
// output set.

[[nodiscard]] SparseTensor pool(const Context& ctx, const SparseTensor& x,
                                PoolMode mode = PoolMode::sum,
                                const KernelSpec& spec = {.size = 2, .stride = 2});
/// From coarse to fine.
[[nodiscard]] SparseTensor pool_transpose(const Context& ctx, const SparseTensor& x,
                                          const std::optional<CoordinateSet>& target = std::nullopt,
                                          const KernelSpec& spec = {.size = 2, .stride = 2},
                                          PoolMode mode = PoolMode::avg);
/// `pool_transpose` with `tent_kernel` and `tent_weights`.
[[nodiscard]] SparseTensor trilinear_upsample(
    const Context& ctx, const SparseTensor& x,
    const std::optional<CoordinateSet>& target = std::nullopt, const Axes& stride = 2);

// Between the rows of a set and its batch items, which need not be in runs.

/// One more than the highest batch index, or 0 with no rows. Waits for the device.
[[nodiscard]] std::int64_t count_batch_items(const Context& ctx, const CoordinateSet& set);

/// (batch_size, C): the rows of each batch item reduced, and zeros for an item with none. A
/// later item is a fault. Without `batch_size` this waits for the device to find the last item.
[[nodiscard]] Array global_pool(const Context& ctx, const CoordinateSet& set, const Array& feats,
                                PoolMode mode = PoolMode::sum,
                                std::optional<std::int64_t> batch_size = std::nullopt);
[[nodiscard]] ReducedRows global_max_pool_with_winners(
    const Context& ctx, const CoordinateSet& set, const Array& feats,
    std::optional<std::int64_t> batch_size = std::nullopt);

enum class BroadcastMode : std::uint8_t { copy, add, mul };

/// Gives each row its batch item's row of `values`, (B, C): the transpose of the global sum. An
/// item from B on is a fault. `add` and `mul` combine that with `feats`.
[[nodiscard]] Array broadcast(const Context& ctx, const CoordinateSet& set, const Array& values,
                              BroadcastMode mode = BroadcastMode::copy, const Array& feats = {});

/// `feats` with zeros in the set's padding rows, whatever those held.
[[nodiscard]] Array zero_padding(const Context& ctx, const CoordinateSet& set, const Array& feats);

}  // namespace voxlace
