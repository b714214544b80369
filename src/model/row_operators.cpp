// Operators that move features to other rows: joins and selections.

#include <algorithm>
#include <array>
#include <limits>

#include "model/operators.h"
#include "voxlace/selection.h"
#include "voxlace/size_limits.h"

namespace voxlace::model {
namespace {

bool on_same_rows(Node& node, std::size_t index) {
  return node.features(index).cells.slot == node.features(0).cells.slot;
}

std::pair<Cells, Slot> join_inputs(Builder& builder, Node& node, Join join) {
  std::vector<Cells> operands;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    operands.push_back(node.cells(i));
    if (operands[i].stride != operands[0].stride) {
      node.json.refuse("joins stride ", operands[0].stride, " to stride ", operands[i].stride);
    }
  }
  return builder.joined(operands, join);
}

/// None if the inputs are on the same rows.
std::optional<std::pair<Cells, Slot>> join_of(Builder& builder, Node& node) {
  const auto join = node.choice<Join>("join", kJoins, Join::inner);
  std::size_t other = 0;
  while (other < node.inputs.size() && on_same_rows(node, other)) ++other;
  if (other == node.inputs.size()) return {};
  if (!node.json.has("join")) {
    node.json.refuse("needs a join, or inputs on one coordinate set, but input ", other,
                     " is on another");
  }
  return join_inputs(builder, node, join);
}

/// Moves the features of operand `index` to the cells of a join.
void move_to_join(Builder& builder, Value& operand, std::size_t index,
                  const std::pair<Cells, Slot>& join, double fill) {
  if (operand.cells.slot == join.first.slot) return;
  const Slot feats = builder.close(operand);
  operand.cells = join.first;
  operand.data = builder.emit(
      StepKind::layer, {feats, join.second}, [=, maps = join.second](const Frame& frame) {
        const auto& joined = frame.get<JoinedSets>(maps);
        const std::optional<RowMap>& map = joined.maps[index];
        if (!map) return frame.get<Array>(feats);
        const Array rows = gather_rows(frame.ctx, *map, frame.get<Array>(feats));
        return fill == 0 ? rows : fill_missing(frame.ctx, joined.set, *map, rows, fill);
      });
}

/// The rows of input 0 that `select(frame, set)` gives, which may read the slot `choice`.
template <class Select>
Value selection(Builder& builder, Node& node, Slot choice, const Select& select) {
  const Cells source = node.cells(0);
  const Slot cells = builder.new_slot();
  const Slot index = builder.new_slot();
  builder.program.steps.push_back(
      {StepKind::cells, {source.slot, choice}, {cells, index}, [=](Frame& frame) {
         const Selection selected = select(frame, frame.get<CoordinateSet>(source.slot));
         frame.slots[cells] = selected.set;
         frame.slots[index] = selected.map.index;
       }});
  const Slot feats = builder.close(node.inputs[0]);
  const Slot result = builder.emit(StepKind::layer, {index, feats}, [=](const Frame& frame) {
    const auto& values = frame.get<Array>(feats);
    return gather_rows(frame.ctx, {frame.get<Array>(index), values.rows()}, values);
  });
  return {PortKind::sparse, node.inputs[0].channels, {cells, source.stride}, result};
}

Value compile_reindex(Builder& builder, Node& node) {
  const double fill = node.number("fill", 0);
  if (const auto known = builder.join_between(node.cells(0), node.cells(1))) {
    move_to_join(builder, node.inputs[0], known->second, {node.cells(1), known->first}, fill);
  } else {
    move_to_join(builder, node.inputs[0], 0, join_inputs(builder, node, Join::right), fill);
  }
  return node.inputs[0];
}

Value compile_prune(Builder& builder, Node& node) {
  const Slot rows = node.list(builder, 1);
  return selection(builder, node, rows, [=](const Frame& frame, const CoordinateSet& set) {
    return select_rows(frame.ctx, set, frame.get<Array>(rows));
  });
}

Value compile_prune_mask(Builder& builder, Node& node) {
  const Slot mask = node.list(builder, 1);
  return selection(builder, node, mask, [=](const Frame& frame, const CoordinateSet& set) {
    return select_mask(frame.ctx, set, frame.get<Array>(mask));
  });
}

Value compile_crop(Builder& builder, Node& node) {
  const auto corner = [&](std::string_view key) {
    return per_axis<std::int32_t>(node.json[key], node.cells(0).dims(),
                                  [](const io::JsonValue& item) {
                                    using Limits = std::numeric_limits<std::int32_t>;
                                    return item.integer(Limits::min(), Limits::max());
                                  });
  };
  const Axes least = corner("min_coord");
  const Axes greatest = corner("max_coord");
  if (!std::ranges::equal(least, greatest, std::less_equal())) {
    node.json.refuse("has min_coord ", least, " beyond max_coord ", greatest);
  }
  return selection(builder, node, kNoSlot, [=](const Frame& frame, const CoordinateSet& set) {
    return select_box(frame.ctx, set, least, greatest);
  });
}

Value compile_topk_rows(Builder& builder, Node& node) {
  std::vector<std::int64_t> counts;
  for (const io::JsonValue& item : node.json["counts"].items())
    counts.push_back(item.integer(0, kMaxRows));
  const double rho = node.positive("rho", 1);
  const Slot cells = node.cells(0).slot;
  const Slot scores = builder.close(node.inputs[0]);
  const Slot rows = builder.emit(StepKind::layer, {cells, scores}, [=](const Frame& frame) {
    return topk_rows(frame.ctx, {frame.get<CoordinateSet>(cells), frame.get<Array>(scores)}, counts,
                     rho);
  });
  return {PortKind::integers, 0, {}, rows};
}

Value compile_greater(Builder& builder, Node& node) {
  const Value& scores = node.features(0);
  const std::int64_t channels = scores.channels > 0 ? scores.channels : kMaxChannels;
  const std::int64_t channel = node.json["channel"].integer(0, channels - 1);
  const Array bar = Context().empty({1}, DType::float64);
  *bar.data<double>() = node.number("threshold", 0);
  const int threshold = builder.constant(bar);
  // The first greatest of (threshold, score) is 1 where the score is above the threshold.
  const Value mask = map_features(builder, scores, [=](const Frame& frame, const Array& feats) {
    if (channel >= feats.cols()) {
      fail<ValueError>("model", "a mask reads channel ", channel, ", but there are ", feats.cols());
    }
    const Array zeros = frame.ctx.zeros({feats.rows(), 1}, feats.dtype());
    const Array pair[] = {elementwise(frame.ctx, zeros, {.shift = frame.constant(threshold)}),
                          feats.slice(1, channel, channel + 1)};
    return argmax_channels(frame.ctx, cat_channels(frame.ctx, pair));
  });
  return {PortKind::integers, 0, {}, mask.data, scores.per_point};
}

}  // namespace

void align_inputs(Builder& builder, Node& node, const std::vector<double>& fills) {
  const auto joined = join_of(builder, node);
  for (std::size_t i = 0; joined && i < node.inputs.size(); ++i) {
    move_to_join(builder, node.inputs[i], i, *joined, fills[i]);
  }
}

std::optional<Value> combine_on_new_cells(Builder& builder, Node& node, BinaryOp op) {
  const auto join = node.choice<Join>("join", kJoins, Join::inner);
  const auto joined = join_of(builder, node);
  if (!joined || join == Join::left || join == Join::right) return {};
  node.match_channels();
  const Slot lhs = builder.close(node.inputs[0]);
  const Slot rhs = builder.close(node.inputs[1]);
  const std::array fills{node.number("lhs_fill", 0), node.number("rhs_fill", 0)};
  const Slot maps = joined->second;
  const Slot result = builder.emit(StepKind::layer, {maps, lhs, rhs}, [=](const Frame& frame) {
    return combine_joined(frame.ctx, op, frame.get<JoinedSets>(maps), frame.get<Array>(lhs),
                          frame.get<Array>(rhs), fills[0], fills[1]);
  });
  return Value{PortKind::sparse, node.inputs[0].channels, joined->first, result};
}

std::vector<Operator> row_operators() {
  using enum Footprint;
  return {
      {"reindex", compile_reindex, 2, 2, {"fill"}, in_place},
      {"prune", compile_prune, 2, 2},
      {"prune_mask", compile_prune_mask, 2, 2, {}, in_place},
      {"crop", compile_crop, 1, 1, {"min_coord", "max_coord"}, in_place},
      {"topk_rows", compile_topk_rows, 1, 1, {"counts", "rho"}},
      {"greater", compile_greater, 1, 1, {"channel", "threshold"}, in_place},
  };
}

}  // namespace voxlace::model
