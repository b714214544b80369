// The pooling nodes that are more than a primitive.

#include <algorithm>

#include "model/operators.h"
#include "voxlace/pooling.h"

namespace voxlace::model {
namespace {

/// The maximum, with a value for the rows that have no edge.
Value compile_filled_pool(Builder& builder, Node& node) {
  const Link link = forward_link(builder, node, kernel_of(node));
  if (node.choice<PoolMode>("mode", kPoolModes, PoolMode::sum) != PoolMode::max ||
      node.json.has("tent")) {
    node.json.refuse("has a fill, which only the mode max takes, with no tent");
  }
  const double fill = node.number("fill", 0);
  return over_link(builder, node, link, [=](const Frame& frame, const Array& feats) {
    const KernelRelation relation = link.in(frame);
    const auto [values, winners] = max_pool_with_winners(frame.ctx, relation, feats);
    const Array sources = packed(frame.ctx, winners.slice(1, 0, 1)).reshaped({values.rows()});
    return fill_missing(frame.ctx, relation.output(), {sources, feats.rows()}, values, fill);
  });
}

/// The primitive's node, which also takes a `fill`.
Operator pool_with_fill() {
  Operator pool = node_of(primitives::named("pool"));
  pool.attributes.emplace_back("fill");
  pool.compile = [plain = pool.compile](Builder& builder, Node& node) {
    return node.json.has("fill") ? compile_filled_pool(builder, node) : plain(builder, node);
  };
  return pool;
}

/// The primitive's transposed node, whose default is an average.
Operator averaging_pool_transpose() {
  primitives::Primitive pool = primitives::named("pool");
  std::ranges::find(pool.options, "mode", &primitives::Option::name)->fallback =
      static_cast<std::int64_t>(PoolMode::avg);
  return node_of(pool, /*transposed=*/true);
}

Value compile_trilinear_upsample(Builder& builder, Node& node) {
  const Axes stride = kernel_of(node).stride;
  const KernelSpec spec =
      node.checked([&] { return tent_kernel(stride).spelled_out(stride.size()); });
  const Link link = transposed_link(builder, node, spec);
  const int tent = builder.constant(tent_weights(Context(), stride));
  return over_link(builder, node, link, [=](const Frame& frame, const Array& feats) {
    return pool_features(frame.ctx, link.in(frame), feats, PoolMode::avg, frame.constant(tent));
  });
}

Value compile_broadcast(Builder& builder, Node& node) {
  const Cells cells = node.cells(0);
  const auto mode = node.choice<BroadcastMode>("mode", {"copy", "add", "mul"}, BroadcastMode::copy);
  if (mode != BroadcastMode::copy) node.match_channels();
  const Slot feats = mode == BroadcastMode::copy ? kNoSlot : builder.close(node.inputs[0]);
  const Slot values = builder.close(node.input(1, {PortKind::array}));
  const Slot result =
      builder.emit(StepKind::layer, {cells.slot, values, feats}, [=](const Frame& frame) {
        return broadcast(frame.ctx, frame.get<CoordinateSet>(cells.slot), frame.get<Array>(values),
                         mode, frame.array(feats));
      });
  return {PortKind::sparse, node.inputs[1].channels, cells, result};
}

}  // namespace

std::vector<Operator> pooling_operators() {
  return {
      pool_with_fill(),
      averaging_pool_transpose(),
      {"trilinear_upsample", compile_trilinear_upsample, 1, 2, {"stride"}, Footprint::tent},
      {"broadcast", compile_broadcast, 2, 2, {"mode"}},
  };
}

}  // namespace voxlace::model
