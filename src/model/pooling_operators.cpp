#include "model/operators.h"
#include "voxlace/pooling.h"

namespace voxlace::model {
namespace {

/// Rows of a global pooling whose graph states their number.
constexpr std::int64_t kMaxBatchSize = std::int64_t{1} << 20;

PoolMode mode_of(const Node& node, PoolMode fallback) {
  return node.choice<PoolMode>("mode", {"sum", "avg", "max"}, fallback);
}

Value pooling(Builder& builder, Node& node, const Link& link, PoolMode mode,
              const Array& tap_weights = {}) {
  const int weights = builder.constant(tap_weights);
  return over_link(builder, node, link, [=](const Frame& frame, const Array& feats) {
    return pool_features(frame.ctx, link.in(frame), feats, mode, frame.constant(weights));
  });
}

Array tap_weights_of(Node& node) {
  if (!node.json.has("tent") || !node.json["tent"].boolean()) return {};
  const Axes stride = kernel_of(node).stride;
  return node.checked([&] { return tent_weights(Context(), stride); });
}

Value compile_pool(Builder& builder, Node& node) {
  const Link link = forward_link(builder, node, kernel_of(node));
  const PoolMode mode = mode_of(node, PoolMode::sum);
  if (!node.json.has("fill")) return pooling(builder, node, link, mode, tap_weights_of(node));
  if (mode != PoolMode::max) node.json.refuse("has a fill, which only the mode max takes");
  const double fill = node.number("fill", 0);
  return over_link(builder, node, link, [=](const Frame& frame, const Array& feats) {
    const KernelRelation relation = link.in(frame);
    const auto [values, winners] = max_pool_with_winners(frame.ctx, relation, feats);
    const Array sources = packed(frame.ctx, winners.slice(1, 0, 1)).reshaped({values.rows()});
    return fill_missing(frame.ctx, relation.output(), {sources, feats.rows()}, values, fill);
  });
}

Value compile_pool_transpose(Builder& builder, Node& node) {
  return pooling(builder, node, transposed_link(builder, node, kernel_of(node)),
                 mode_of(node, PoolMode::avg), tap_weights_of(node));
}

Value compile_trilinear_upsample(Builder& builder, Node& node) {
  const Axes stride = kernel_of(node).stride;
  const KernelSpec spec =
      node.checked([&] { return tent_kernel(stride).spelled_out(stride.size()); });
  return pooling(builder, node, transposed_link(builder, node, spec), PoolMode::avg,
                 tent_weights(Context(), stride));
}

Value compile_global_pool(Builder& builder, Node& node) {
  const Slot cells = node.cells(0).slot;
  const PoolMode mode = mode_of(node, PoolMode::sum);
  std::optional<std::int64_t> batch_size;
  if (node.json.has("batch_size")) batch_size = node.json["batch_size"].integer(0, kMaxBatchSize);
  const Slot items = node.inputs.size() > 1 ? node.data(builder, 1) : kNoSlot;
  if (batch_size && items != kNoSlot) node.json.refuse("has a batch_size beside its second input");
  const Slot feats = builder.close(node.inputs[0]);
  const Slot result = builder.emit(StepKind::layer, {cells, feats, items}, [=](const Frame& frame) {
    return global_pool(frame.ctx, frame.get<CoordinateSet>(cells), frame.get<Array>(feats), mode,
                       items == kNoSlot ? batch_size : read_count(frame, items, "batch_size"));
  });
  builder.program.steps.back().is_replayable = false;
  return {PortKind::array, node.inputs[0].channels, {}, result};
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
  using enum Footprint;
  return {
      {"pool", compile_pool, 1, 2, kernel_and({"mode", "tent", "fill"}), finer},
      {"pool_transpose", compile_pool_transpose, 1, 2, kernel_and({"mode", "tent"}), coarser},
      {"trilinear_upsample", compile_trilinear_upsample, 1, 2, {"stride"}, tent},
      {"global_pool", compile_global_pool, 1, 2, {"mode", "batch_size"}},
      {"broadcast", compile_broadcast, 2, 2, {"mode"}},
  };
}

}  // namespace voxlace::model
