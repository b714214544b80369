// A sparse tensor from its parts, and its parts.

#include "model/array_operators.h"
#include "voxlace/size_limits.h"

namespace voxlace::model {
namespace {

/// Input 1 as the features of `cells`. Their row count is known only in a run.
Value on_cells(Builder& builder, Node& node, const Cells& cells) {
  if (node.features(1).cells.slot == cells.slot) return node.inputs[1];
  const Slot feats = builder.close(node.inputs[1]);
  const Slot checked = builder.emit(StepKind::cells, {cells.slot, feats}, [=](const Frame& frame) {
    check_features(frame.get<CoordinateSet>(cells.slot), frame.get<Array>(feats), "model");
    return frame.get<Array>(feats);
  });
  builder.derivations[checked] = Conversion{feats};
  return {PortKind::sparse, node.inputs[1].channels, cells, checked};
}

/// A copy of `part(ctx, set)`: a result may be written to, and a set must not be.
template <class Part>
Slot part_of_set(Builder& builder, Slot cells, const Part& part) {
  return builder.emit(StepKind::cells, {cells}, [=](const Frame& frame) {
    const Array source = part(frame.ctx, frame.get<CoordinateSet>(cells));
    Array copy = frame.ctx.result(source.shape(), source.dtype());
    copy_into(frame.ctx, source, copy);
    return copy;
  });
}

Value compile_sparse(Builder& builder, Node& node) {
  const Slot coords = builder.close(node.input(0, {PortKind::integers}));
  const int dims = static_cast<int>(node.inputs[0].channels) - 1;
  if (dims < kMinDims || dims > kMaxDims) {
    node.json.refuse("needs coordinates of shape (N, 1 + D), with D from ", kMinDims, " to ",
                     kMaxDims);
  }
  const Axes stride = read_axes(node.json, "stride", dims, 1, 1);
  const Slot active_rows = node.inputs.size() > 2 ? node.list(builder, 2) : kNoSlot;
  const Slot cells = builder.emit(StepKind::cells, {coords, active_rows}, [=](const Frame& frame) {
    return CoordinateSet(frame.ctx, frame.get<Array>(coords), {stride, frame.array(active_rows)});
  });
  return on_cells(builder, node, {cells, stride});
}

Value compile_replace(Builder& builder, Node& node) {
  return on_cells(builder, node, node.cells(0));
}

Value compile_features(Builder& builder, Node& node) {
  if (node.inputs[0].kind == PortKind::tensor || node.json.has("channels")) {
    const std::int64_t channels = node.json["channels"].integer(1, kMaxChannels);
    return {
        PortKind::array, channels, {}, float_rows(builder, node, channels, /*as_features=*/true)};
  }
  Value& value = node.input(0, {PortKind::sparse, PortKind::points});
  if (value.kind == PortKind::sparse) return {PortKind::array, value.channels, {}, value.data};
  const Slot points = builder.close(value);
  const Slot feats = builder.emit(StepKind::layer, {points}, [=](const Frame& frame) {
    return packed(frame.ctx, frame.get<Points>(points).positions, frame.dtype);
  });
  return {PortKind::array, value.channels, {}, feats, /*per_point=*/true};
}

Value compile_coords(Builder& builder, Node& node) {
  const Cells& cells = node.cells(0);
  return {PortKind::integers,
          1 + cells.dims(),
          {},
          part_of_set(builder, cells.slot,
                      [](const Context&, const CoordinateSet& set) { return set.coords(); })};
}

Value compile_active_rows(Builder& builder, Node& node) {
  return {
      PortKind::integers,
      0,
      {},
      part_of_set(builder, node.cells(0).slot, [](const Context& ctx, const CoordinateSet& set) {
        return set.active_rows(ctx);
      })};
}

}  // namespace

std::vector<Operator> tensor_operators() {
  using enum Footprint;
  return {
      {"sparse", compile_sparse, 2, 3, {"stride"}},
      {"replace", compile_replace, 2, 2, {}, in_place},
      {"features", compile_features, 1, 1, {"channels"}, in_place},
      {"coords", compile_coords, 1, 1},
      {"active_rows", compile_active_rows, 1, 1},
  };
}

}  // namespace voxlace::model
