// The primitives on features and points.

#include "primitives/entry.h"
#include "voxlace/group_norm.h"
#include "voxlace/normalized_convolution.h"
#include "voxlace/pooling.h"
#include "voxlace/sampling.h"

namespace voxlace::primitives {
namespace {

/// `tent` is for a relation of `tent_kernel`, in either direction.
Array pool_over(const Context& ctx, const KernelRelation& relation, const Array& feats,
                PoolMode mode, bool tent) {
  return pool_features(ctx, relation, feats, mode,
                       tent ? tent_weights(ctx, relation.spec().stride) : Array());
}

Array copy_to_rows(const Context& ctx, const CoordinateSet& set, const Array& values) {
  return broadcast(ctx, set, values);
}

template <BroadcastMode Mode>
Array combine_with_items(const Context& ctx, const CoordinateSet& set, const Array& feats,
                         const Array& values) {
  return broadcast(ctx, set, values, Mode, feats);
}

/// `weight` and `bias` are (1, C), as a node's operands must be rows.
Array normalize_groups(const Context& ctx, const CoordinateSet& set, const Array& feats,
                       const Array& weight, const Array& bias, std::int64_t groups, double eps,
                       std::optional<std::int64_t> batch_size) {
  const auto flat = [&](const Array& row) { return packed(ctx, row).reshaped({row.size()}); };
  return group_norm(ctx, set, feats, groups, batch_size ? *batch_size : count_batch_items(ctx, set),
                    {.weight = flat(weight), .bias = flat(bias), .eps = eps});
}

Array reduced_values(const Context& ctx, const RowMap& map, const Array& feats,
                     Reduction reduction) {
  return reduce_rows(ctx, map, feats, reduction).values;
}

Array sample_farthest(const Context& ctx, const Array& points, const Array& batch_indices,
                      std::int64_t count, std::int64_t batch_size) {
  return farthest_points(ctx, {points, batch_indices}, count, batch_size);
}

}  // namespace

std::vector<Primitive> feature_primitives() {
  constexpr NodeForm kLocal{.is_local = true};
  constexpr NodeForm kLayer{.is_local = true, .keeps_channels = false};
  const Parameter bias{"bias", std::nullopt};
  const Parameter mode{"mode", kPoolModes, PoolMode::sum};
  const Parameter reduction{"reduction", kReductions, Reduction::sum};
  Array (*const convolve_plain)(const Context&, const KernelRelation&, const Array&, const Array&,
                                const Array&, std::int64_t) = convolve;
  return {
      entry("convolve", convolve_plain, {"relation", "feats", "weight", bias, {"groups", 1}},
            kLayer),
      entry("convolve_weight_grad", convolve_weight_grad,
            {"relation", "feats", "grad", "dtype", {"groups", 1}}),
      entry("normalized_convolve", normalized_convolve,
            {"relation", "feats", "weight", bias, {"eps", kNormalizationEps}}, kLayer),

      entry("pool", pool_over, {"relation", "feats", mode, {"tent", false}}, kLocal),
      entry("max_pool_with_winners", max_pool_with_winners, {"relation", "feats"}),
      entry("to_winners", max_pool_grad, {"relation", "grad", "winners"}),

      entry("global_pool", global_pool, {"set", "feats", mode, "batch_size"},
            NodeForm{.is_per_item = true}),
      entry("global_max_pool_with_winners", global_max_pool_with_winners,
            {"set", "feats", "batch_size"}),
      entry("broadcast", copy_to_rows, {"set", "values"}),
      entry("broadcast_add", combine_with_items<BroadcastMode::add>, {"set", "feats", "values"},
            NodeForm()),
      entry("broadcast_mul", combine_with_items<BroadcastMode::mul>, {"set", "feats", "values"},
            NodeForm()),
      entry("group_norm", normalize_groups,
            {"set", "feats", "weight", "bias", "groups", {"eps", Norm().eps}, "batch_size"},
            NodeForm()),
      entry("zero_padding", zero_padding, {"set", "feats"}, kLocal),

      entry("gather_rows", gather_rows, {"row_map", "feats"}, NodeForm()),
      entry("reduce_rows", reduced_values, {"row_map", "feats", reduction}, NodeForm()),
      entry("reduce_rows_with_winners", reduce_rows, {"row_map", "feats", reduction}),

      entry("farthest_points", sample_farthest,
            {"points", {"batch_indices", std::nullopt}, "count", "batch_size"}),
  };
}

}  // namespace voxlace::primitives
