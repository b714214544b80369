// Sets of given coordinates, and searches among cells and points.

#include <tuple>

#include "model/operators.h"
#include "voxlace/neighbors.h"
#include "voxlace/sets.h"
#include "voxlace/size_limits.h"

namespace voxlace::model {
namespace {

/// The slot of an input that lists cells.
Slot coordinates(Builder& builder, Node& node, std::size_t index) {
  Value& value = node.input(index, {PortKind::integers});
  if (value.channels <= kMinDims || value.channels > 1 + kMaxDims) {
    node.json.refuse("needs coordinates of shape (N, 1 + D), with D from ", kMinDims, " to ",
                     kMaxDims);
  }
  return builder.close(value);
}

Value compile_index(Builder& builder, Node& node) {
  const Slot coords = coordinates(builder, node, 0);
  const int dims = static_cast<int>(node.inputs[0].channels) - 1;
  const Axes stride = read_axes(node.json, "stride", dims, 1, 1);
  const bool merges = node.json.has("merge") && node.json["merge"].boolean();
  const Slot cells = builder.emit(StepKind::cells, {coords}, [=](const Frame& frame) {
    const auto& rows = frame.get<Array>(coords);
    return merges ? merge_duplicates(frame.ctx, rows, {stride}).set
                  : CoordinateSet(frame.ctx, rows, {stride});
  });
  return builder.target({cells, stride});
}

Value compile_lookup(Builder& builder, Node& node) {
  const Slot cells = node.cells(0).slot;
  const Slot queries = coordinates(builder, node, 1);
  const Slot rows = builder.emit(StepKind::cells, {cells, queries}, [=](const Frame& frame) {
    return lookup_coords(frame.ctx.with_on_fault(OnFault::raise), frame.get<CoordinateSet>(cells),
                         frame.get<Array>(queries));
  });
  return {PortKind::integers, 0, {}, rows};
}

Value compile_morton_order(Builder& builder, Node& node) {
  const Slot coords = coordinates(builder, node, 0);
  const Slot rows = builder.emit(StepKind::cells, {coords}, [=](const Frame& frame) {
    return morton_order(frame.ctx, frame.get<Array>(coords));
  });
  return {PortKind::integers, 0, {}, rows};
}

Points points_in(const Frame& frame, Slot slot) {
  const auto* const points = std::get_if<Points>(&frame.slots[slot]);
  return points != nullptr ? *points : Points{frame.get<Array>(slot)};
}

/// Nodes that read different results of one search share it.
Value compile_neighbors(Builder& builder, Node& node) {
  const auto side = [&](std::size_t index) {
    return builder.close(node.input(index, {PortKind::points, PortKind::integers}));
  };
  const Slot source = side(0);
  const Slot query = node.inputs.size() > 1 ? side(1) : kNoSlot;
  const std::optional<std::int64_t> k =
      node.json.has("k") ? std::optional(node.json["k"].integer(1, kMaxRows)) : std::nullopt;
  const std::optional<double> radius =
      node.json.has("radius") ? std::optional(node.json["radius"].number()) : std::nullopt;
  if (!k && !radius) node.json.refuse("needs k, a radius or both");

  std::vector<Slot>& results = builder.searches[{source, query, k, radius}];
  if (results.empty()) {
    for (int i = 0; i < 5; ++i) results.push_back(builder.new_slot());
    const auto search = [=](Frame& frame) {
      const Points sources = points_in(frame, source);
      const Points queries = query == kNoSlot ? Points{} : points_in(frame, query);
      const NeighborRelation found =
          radius ? build_radius_relation(frame.ctx, sources, queries, {*radius, k})
                 : build_knn_relation(frame.ctx, sources, queries, {k.value_or(0)});
      frame.slots[results[0]] = found.edges().query_rows;
      frame.slots[results[1]] = found.edges().source_rows;
      frame.slots[results[2]] = found.edges().neighbor_ids;
      frame.slots[results[3]] = found.row_offsets();
      frame.slots[results[4]] = found.distances();
    };
    builder.program.steps.push_back({StepKind::cells, {source, query}, results, search});
  }
  const int wanted = node.position(
      "result", {"query_rows", "source_rows", "neighbor_ids", "row_offsets", "distances"});
  return {wanted == 4 ? PortKind::tensor : PortKind::integers, 0, {}, results[wanted]};
}

}  // namespace

std::vector<Operator> search_operators() {
  return {
      {"index", compile_index, 1, 1, {"stride", "merge"}},
      {"lookup", compile_lookup, 2, 2},
      {"morton_order", compile_morton_order, 1, 1},
      {"neighbors", compile_neighbors, 1, 2, {"k", "radius", "result"}},
  };
}

}  // namespace voxlace::model
