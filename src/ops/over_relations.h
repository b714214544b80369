#pragma once

#include <cstdint>
#include <optional>

#include "backends/pooling.h"
#include "coords/faults.h"
#include "core/checks.h"

// What the operators that apply a kernel relation share.

namespace voxlace {

/// The transposed relation, or with a `target` the transpose of the relation from there.
[[nodiscard]] KernelRelation relation_to_finer(const Context& ctx, const SparseTensor& x,
                                               const KernelSpec& spec,
                                               const std::optional<CoordinateSet>& target);

/// A weight of either layout as a (K, C_in, C_out) view.
[[nodiscard]] Array taps_first(const Context& ctx, const Checks& check, const Array& weight);

/// `weight` as `taps_first` gives it, once it and the optional `bias` suit the features' type.
[[nodiscard]] Array checked_weight(const Context& ctx, const Checks& check, const Array& weight,
                                   const Array& bias, DType feature_dtype);

/// Throws unless `norm` has a mean and a variance, and is for that many channels.
void check_fixed_norm(const Checks& check, const Norm& norm, std::int64_t channels);
/// With packed arrays, for a result of that shape and type.
[[nodiscard]] Epilogue checked_epilogue(const Context& ctx, const Checks& check,
                                        const Epilogue& epilogue, const Shape& shape, DType dtype);

// These take arguments that have been checked.

[[nodiscard]] Array reduce_taps(const Context& ctx, const KernelRelation& relation,
                                const Array& feats, const TapReduction& reduction);

/// `weight` is (K, C_in / groups, C_out).
[[nodiscard]] Array convolve_groups(const Context& ctx, const KernelRelation& relation,
                                    const Array& feats, const Array& weight, const Array& bias,
                                    std::int64_t groups);
/// Fills `out`, shaped like that weight. Neither input is empty.
void convolve_groups_weight_grad(const Context& ctx, const KernelRelation& relation,
                                 const Array& feats, const Array& grad, std::int64_t groups,
                                 const Array& out);

}  // namespace voxlace
