// The nodes that the table of primitives gives. Their inputs are, by the primitive's topology:
//
//   a relation   x, an optional target, the other operands
//   a set        x, the other operands, and optionally a count in place of its attribute
//   a row map    feats, index, rows, optional weights

#include <algorithm>
#include <utility>

#include "arrays/arrays.h"
#include "model/operators.h"

namespace voxlace::model {
namespace {

using primitives::Option;
using primitives::OptionType;
using primitives::OptionValue;
using primitives::Primitive;
using primitives::TopologyKind;

/// Of a count that a graph states, such as a batch size.
constexpr std::int64_t kMaxStatedCount = std::int64_t{1} << 20;

/// An optional integer is a size, which may be known only in a run.
bool is_count(const Option& option) {
  return option.type == OptionType::integer && option.is_optional;
}

OptionValue value_of(const Node& node, const Option& option) {
  const bool is_required = !option.is_optional && option.fallback == OptionValue();
  if (!is_required && !node.json.has(option.name)) return option.fallback;
  const io::JsonValue value = node.json[option.name];
  switch (option.type) {
    case OptionType::flag:
      return std::int64_t{value.boolean()};
    case OptionType::integer:
      return is_count(option) ? value.integer(0, kMaxStatedCount)
                              : value.integer(INT32_MIN, INT32_MAX);
    case OptionType::real:
      return node.number(option.name, 0);
    case OptionType::choice:
      return std::int64_t{node.position(option.name, option.choices)};
    default:
      value.refuse("names an element type, which only a run may choose");
  }
}

/// The count in a slot, which may be that of a result's rows. Waits if it is on a GPU.
std::int64_t rows_in(Frame& frame, Slot slot, const Array& feats) {
  const std::int64_t rows = arrays::only_integer(frame.arrays, frame.get<Array>(slot));
  if (feats.rank() == 2) frame.arrays.check_size({rows, feats.cols()}, frame.dtype);
  return rows;
}

/// On the device, and with floats in the features' type.
Array operand_in(const Frame& frame, Slot slot) {
  const Array array = to_device(frame.ctx, frame.array(slot));
  return is_float(array.dtype()) ? packed(frame.ctx, array, frame.dtype) : array;
}

/// What a node's inputs give its primitive.
struct Wiring {
  std::function<primitives::Topology(Frame&)> topology;
  std::vector<Slot> topology_reads;
  /// Of the result, unless that is an array.
  Cells cells;
  /// The operands, and then any count.
  std::vector<Slot> arrays;
};

/// The slots of input 0 and of the inputs from `first_other` on.
std::vector<Slot> arrays_of(Builder& builder, Node& node, std::size_t first_other) {
  std::vector<Slot> slots{node.data(builder, 0)};
  for (std::size_t i = first_other; i < node.inputs.size(); ++i)
    slots.push_back(node.data(builder, i));
  return slots;
}

Wiring over_relation(Builder& builder, Node& node, const Primitive& primitive, bool transposed) {
  const bool has_target = node.inputs.size() > primitive.operands.size() ||
                          (node.inputs.size() > 1 && node.inputs[1].kind == PortKind::sparse);
  std::vector<Slot> arrays = arrays_of(builder, node, has_target ? 2 : 1);
  node.inputs.resize(has_target ? 2 : 1);
  const Link link = (transposed ? transposed_link : forward_link)(builder, node, kernel_of(node));
  return {[link](const Frame& frame) { return link.in(frame); },
          {link.relation},
          link.output,
          std::move(arrays)};
}

Wiring over_set(Builder& builder, Node& node, const Primitive& primitive) {
  const Cells cells = node.cells(0);
  return {[slot = cells.slot](const Frame& frame) { return frame.get<CoordinateSet>(slot); },
          {cells.slot},
          primitive.node->is_per_item ? Cells() : cells,
          arrays_of(builder, node, 1)};
}

Wiring over_row_map(Builder& builder, Node& node) {
  const std::vector<Slot> slots = arrays_of(builder, node, 1);
  const auto row_map = [=](Frame& frame) {
    const Array index = arrays::narrow(frame.arrays, frame.array(slots[1]), DType::int32);
    return RowMap{to_device(frame.ctx, index), rows_in(frame, slots[2], frame.array(slots[0])),
                  slots.size() > 3 ? to_device(frame.ctx, frame.array(slots[3])) : Array()};
  };
  return {row_map, {slots.begin() + 1, slots.end()}, {}, {slots[0]}};
}

Value compile_primitive(Builder& builder, Node& node, const Primitive& primitive, bool transposed) {
  Wiring wiring = primitive.topology == TopologyKind::relation
                      ? over_relation(builder, node, primitive, transposed)
                  : primitive.topology == TopologyKind::set ? over_set(builder, node, primitive)
                                                            : over_row_map(builder, node);
  const std::size_t operands = primitive.operands.size();
  for (std::size_t i = wiring.arrays.size(); i < operands; ++i) {
    if (!primitive.operands[i].is_optional)
      node.json.refuse("has no input for its ", primitive.operands[i].name);
  }
  // Any other input may be on the host, and a count is read there.
  const bool is_replayable = wiring.cells.slot != kNoSlot && wiring.arrays.size() == 1;
  std::vector<Slot> reads = wiring.topology_reads;
  reads.insert(reads.end(), wiring.arrays.begin(), wiring.arrays.end());
  const Slot count = wiring.arrays.size() > operands ? wiring.arrays.back() : kNoSlot;
  wiring.arrays.resize(operands, kNoSlot);

  primitives::OptionValues options;
  for (const Option& option : primitive.options) {
    if (is_count(option) && count != kNoSlot && node.json.has(option.name)) {
      node.json.refuse("has a ", option.name, " beside the input that gives it");
    }
    options.push_back(value_of(node, option));
  }
  const Slot result = builder.emit(StepKind::layer, reads, [=](Frame& frame) {
    primitives::Arguments arguments{wiring.topology(frame), {}, options};
    for (const Slot slot : wiring.arrays) arguments.operands.push_back(operand_in(frame, slot));
    for (int i = 0; count != kNoSlot && i < options.size(); ++i) {
      if (is_count(primitive.options[i]))
        arguments.options[i] = rows_in(frame, count, arguments.operands[0]);
    }
    return primitive.run(frame.ctx, arguments).front();
  });
  builder.program.steps.back().is_replayable = is_replayable;
  return {wiring.cells.slot == kNoSlot ? PortKind::array : PortKind::sparse,
          primitive.node->keeps_channels ? node.inputs[0].channels : 0, wiring.cells, result};
}

}  // namespace

Operator node_of(const Primitive& primitive, bool transposed) {
  Operator op{transposed ? primitive.name + "_transpose" : primitive.name,
              [=](Builder& builder, Node& node) {
                return compile_primitive(builder, node, primitive, transposed);
              },
              1, primitive.operands.size()};
  for (const Option& option : primitive.options) op.attributes.push_back(option.name);
  Footprint footprint = Footprint::anywhere;
  if (primitive.topology == TopologyKind::relation) {
    op.most_inputs += 1;
    op.attributes = kernel_and(op.attributes);
    footprint = transposed ? Footprint::coarser : Footprint::finer;
  } else if (primitive.topology == TopologyKind::set) {
    op.most_inputs += std::ranges::any_of(primitive.options, is_count) ? 1 : 0;
    footprint = Footprint::in_place;
  } else {
    op.fewest_inputs = 3;
    op.most_inputs = 4;
  }
  if (primitive.node->is_local) op.footprint = footprint;
  return op;
}

std::vector<Operator> primitive_operators() {
  std::vector<Operator> operators;
  for (const Primitive& primitive : primitives::table()) {
    if (!primitive.node) continue;
    operators.push_back(node_of(primitive));
    if (primitive.topology == TopologyKind::relation)
      operators.push_back(node_of(primitive, /*transposed=*/true));
  }
  return operators;
}

}  // namespace voxlace::model
