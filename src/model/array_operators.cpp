// General arrays: nodes for the operators of src/arrays.

#include "model/array_operators.h"

#include <algorithm>
#include <array>

#include "arrays/arrays.h"
#include "io/text.h"
#include "voxlace/size_limits.h"

namespace voxlace::model {
namespace {

using io::JsonValue;
using Operands = std::span<const Array>;

Array operand_at(const Frame& frame, Slot slot) {
  const auto* const points = std::get_if<Points>(&frame.slots[slot]);
  const Array& array = points != nullptr ? points->positions : frame.get<Array>(slot);
  if (!arrays::is_supported(array.dtype())) {
    fail<TypeError>("model", "cannot take an array of ", array.dtype());
  }
  return array;
}

/// A step that gives `compute(frame, the inputs' arrays)`. It counts as topology, so that the
/// relations behind a voxeliser are still built before the first layer.
Value tensor_from(Builder& builder, Node& node, std::function<Array(Frame&, Operands)> compute) {
  std::vector<Slot> reads;
  reads.reserve(node.inputs.size());
  for (Value& input : node.inputs) reads.push_back(builder.close(input));
  const auto run = [reads, compute = std::move(compute)](Frame& frame) {
    std::vector<Array> operands;
    operands.reserve(reads.size());
    for (const Slot slot : reads) operands.push_back(operand_at(frame, slot));
    Array result = compute(frame, operands);
    frame.arrays.count_result(result);
    return result;
  };
  return {PortKind::tensor, 0, {}, builder.emit(StepKind::cells, reads, run)};
}

/// A list of integers in which each null stands for one of the node's last inputs.
class Sizes {
 public:
  Sizes(const Node& node, std::string_view key, std::size_t operands, std::int64_t least)
      : first_extra_(operands) {
    const JsonValue list = node.json[key];
    for (const JsonValue& item : list.items()) {
      items_.push_back(item.is_null() ? std::nullopt
                                      : std::optional(item.integer(least, INT64_MAX)));
    }
    if (items_.size() > kMaxRank) list.refuse("has more items than kMaxRank, ", kMaxRank);
    const std::size_t inputs = operands + std::ranges::count(items_, std::optional<std::int64_t>());
    if (node.inputs.size() != inputs) {
      node.json.refuse("has ", node.inputs.size(), " inputs, but its ", key, " needs ", inputs);
    }
  }

  [[nodiscard]] std::size_t size() const { return items_.size(); }

  /// Waits for an input that is on a GPU.
  [[nodiscard]] Shape in(Frame& frame, Operands operands) const {
    Shape sizes;
    std::size_t next = first_extra_;
    for (const std::optional<std::int64_t>& item : items_) {
      sizes.push_back(item ? *item : arrays::only_integer(frame.arrays, operands[next++]));
    }
    return sizes;
  }

 private:
  std::vector<std::optional<std::int64_t>> items_;
  std::size_t first_extra_;
};

int axis_of(const Node& node) {
  return static_cast<int>(node.json["axis"].integer(0, kMaxRank - 1));
}

Value compile_constant(Builder& builder, Node& node) {
  if (node.json.has("array")) {
    if (node.json.has("value") || node.json.has("dtype")) {
      node.json.refuse("cannot have a value or dtype beside an array");
    }
    const std::string name = node.json["array"].text();
    const auto found = node.weights.find(name);
    if (found == node.weights.end()) {
      node.json.refuse("needs the missing array ", io::in_quotes(name));
    }
    if (!arrays::is_supported(found->second.dtype())) {
      node.json.refuse("cannot take an array of ", found->second.dtype());
    }
    builder.program.arrays.insert(*found);
    return tensor_from(builder, node,
                       [=](Frame& frame, Operands) { return frame.weights.arrays.at(name); });
  }
  const DType dtype = dtype_in(node.json);
  const JsonValue given = node.json["value"];
  Array value = is_float(dtype)         ? arrays::real_scalar(node.number("value", 0), dtype)
                : dtype == DType::uint8 ? arrays::scalar(given.integer(0, UINT8_MAX), dtype)
                : dtype == DType::int32
                    ? arrays::scalar(given.integer(INT32_MIN, INT32_MAX), dtype)
                    : arrays::scalar(given.integer(INT64_MIN, INT64_MAX), dtype);
  return tensor_from(builder, node, [=](Frame&, Operands) { return value; });
}

Value compile_size(Builder& builder, Node& node) {
  const int axis = axis_of(node);
  if (node.inputs[0].kind != PortKind::sparse || axis != 0) {
    return tensor_from(builder, node, [=](Frame&, Operands x) { return arrays::size(x[0], axis); });
  }
  const Slot cells = node.inputs[0].cells.slot;
  const auto count = [=](const Frame& frame) {
    return arrays::scalar(frame.get<CoordinateSet>(cells).rows());
  };
  return {PortKind::tensor, 0, {}, builder.emit(StepKind::cells, {cells}, count)};
}

Value compile_cast(Builder& builder, Node& node) {
  const DType dtype = dtype_in(node.json);
  Value result = tensor_from(builder, node, [dtype](Frame& frame, Operands x) {
    return arrays::cast(frame.arrays, x[0], dtype);
  });
  if (is_float(dtype)) {
    builder.derivations[builder.close(result)] = Conversion{builder.close(node.inputs[0])};
  }
  return result;
}

Value compile_elementwise(Builder& builder, Node& node) {
  // clang-format off
  const auto function = static_cast<Function>(1 + node.position("function", {
      "neg", "abs", "sign", "floor", "ceil", "round", "trunc", "isnan", "isfinite",
      "sqrt", "rsqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "sigmoid", "erf",
      "div", "atan2",
      "add", "sub", "mul", "floor_div", "trunc_div", "remainder", "fmod", "pow", "maximum",
      "minimum", "eq", "ne", "lt", "le",
      "and", "or", "xor", "shift_left", "shift_right",
      "where"}));
  // clang-format on
  if (std::ssize(node.inputs) != arrays::arity_of(function)) {
    node.json.refuse("has ", node.inputs.size(), " inputs, but ", node.json["function"].text(),
                     " takes ", arrays::arity_of(function));
  }
  return tensor_from(builder, node, [=](Frame& frame, Operands x) {
    return arrays::elementwise(frame.arrays, function, x);
  });
}

Value compile_reshape(Builder& builder, Node& node) {
  return tensor_from(builder, node,
                     [shape = Sizes(node, "shape", 1, -1)](Frame& frame, Operands x) {
                       return arrays::reshape(frame.arrays, x[0], shape.in(frame, x));
                     });
}

Value compile_expand(Builder& builder, Node& node) {
  return tensor_from(builder, node, [shape = Sizes(node, "shape", 1, 0)](Frame& frame, Operands x) {
    return arrays::expand(frame.arrays, x[0], shape.in(frame, x));
  });
}

Value compile_arange(Builder& builder, Node& node) {
  return tensor_from(builder, node, [shape = Sizes(node, "shape", 0, 0)](Frame& frame, Operands x) {
    return arrays::arange(frame.arrays, shape.in(frame, x));
  });
}

Value compile_permute(Builder& builder, Node& node) {
  const std::vector<JsonValue> items = node.json["axes"].items();
  if (items.size() > kMaxRank) node.json.refuse("has more axes than kMaxRank, ", kMaxRank);
  Shape axes;
  for (const JsonValue& item : items) axes.push_back(item.integer(0, std::ssize(items) - 1));
  return tensor_from(builder, node,
                     [=](Frame&, Operands x) { return arrays::permute(x[0], axes); });
}

Value compile_slice(Builder& builder, Node& node) {
  const Sizes bounds(node, "bounds", 1, INT64_MIN);
  if (bounds.size() != 2) node.json.refuse("needs two bounds, but has ", bounds.size());
  const std::int64_t step = node.json.has("step") ? node.json["step"].integer(1, INT64_MAX) : 1;
  return tensor_from(builder, node, [=, axis = axis_of(node)](Frame& frame, Operands x) {
    const Shape ends = bounds.in(frame, x);
    return arrays::slice(x[0], axis, ends[0], ends[1], step);
  });
}

Value compile_concat(Builder& builder, Node& node) {
  return tensor_from(builder, node, [axis = axis_of(node)](Frame& frame, Operands x) {
    return arrays::concat(frame.arrays, x, axis);
  });
}

Value compile_reduce(Builder& builder, Node& node) {
  using enum Combiner;
  const int choice = node.position("function", {"sum", "prod", "max", "min", "argmax", "argmin"});
  const Combiner combiner = std::array{sum, prod, max, min, max, min}[choice];
  const auto reduce = choice < 4 ? arrays::reduce : arrays::find_winners;
  return tensor_from(builder, node, [=, axis = axis_of(node)](Frame& frame, Operands x) {
    return reduce(frame.arrays, combiner, x[0], axis);
  });
}

Value compile_scan(Builder& builder, Node& node) {
  const Combiner combiner =
      node.position("function", {"sum", "max"}) == 0 ? Combiner::sum : Combiner::max;
  return tensor_from(builder, node, [=, axis = axis_of(node)](Frame& frame, Operands x) {
    return arrays::scan(frame.arrays, combiner, x[0], axis);
  });
}

Value compile_matmul(Builder& builder, Node& node) {
  return tensor_from(builder, node, [](Frame& frame, Operands x) {
    return arrays::matmul(frame.arrays, x[0], x[1]);
  });
}

Value compile_argsort(Builder& builder, Node& node) {
  const bool descending = node.json.has("descending") && node.json["descending"].boolean();
  return tensor_from(builder, node, [=, axis = axis_of(node)](Frame& frame, Operands x) {
    return arrays::argsort(frame.arrays, x[0], axis, descending);
  });
}

Value compile_nonzero(Builder& builder, Node& node) {
  return tensor_from(builder, node,
                     [](Frame& frame, Operands x) { return arrays::nonzero(frame.arrays, x[0]); });
}

Value compile_searchsorted(Builder& builder, Node& node) {
  const bool right = node.json.has("side") && node.position("side", {"left", "right"}) == 1;
  return tensor_from(builder, node, [=](Frame& frame, Operands x) {
    return arrays::searchsorted(frame.arrays, x[0], x[1], right);
  });
}

Value compile_take(Builder& builder, Node& node) {
  return tensor_from(builder, node, [](Frame& frame, Operands x) {
    return arrays::take(frame.arrays, x[0], x[1]);
  });
}

Value compile_scatter(Builder& builder, Node& node) {
  const auto combiner = node.choice<Combiner>("function", {"replace", "sum", "prod", "max", "min"});
  return tensor_from(builder, node, [=](Frame& frame, Operands x) {
    return arrays::scatter(frame.arrays, combiner, x[0], x[1], x[2]);
  });
}

Value compile_check(Builder& builder, Node& node) {
  const std::string message = io::printable(node.json["message"].text());
  Value checked = tensor_from(builder, node, [=](Frame& frame, Operands x) {
    arrays::check(frame.arrays, x[0], message);
    return x[0];
  });
  builder.program.steps.back().is_always_needed = true;
  return checked;
}

/// For no `cols`, one axis.
void check_columns(const Array& x, std::int64_t cols) {
  if (cols == 0 ? x.rank() != 1 : x.rank() != 2 || x.cols() != cols) {
    fail<ValueError>("model", "needs the shape (N,", cols == 0 ? "" : ' ' + std::to_string(cols),
                     "), but has ", x.shape());
  }
}

Value compile_integers(Builder& builder, Node& node) {
  const std::int64_t channels =
      node.json.has("channels") ? node.json["channels"].integer(1, kMaxChannels) : 0;
  const Value narrowed = tensor_from(builder, node, [=](Frame& frame, Operands x) {
    check_columns(x[0], channels);
    return arrays::packed_on(frame.arrays, frame.ctx,
                             arrays::narrow(frame.arrays, x[0], DType::int32), DType::int32);
  });
  return {PortKind::integers, channels, {}, narrowed.data};
}

}  // namespace

DType dtype_in(const JsonValue& object) {
  using enum DType;
  const std::string name = object["dtype"].text();
  std::vector<std::string_view> names;
  for (const DType dtype : {uint8, int32, int64, float16, bfloat16, float32, float64}) {
    if (names.emplace_back(name_of(dtype)) == name) return dtype;
  }
  object.refuse("has the dtype ", io::in_quotes(name), ", not one of ", io::joined(names));
}

Slot float_rows(Builder& builder, Node& node, std::int64_t cols, bool as_features) {
  Node first{node.json, {node.inputs[0]}, node.weights};
  Value rows = tensor_from(builder, first, [=](Frame& frame, Operands x) {
    check_columns(x[0], cols);
    if (!is_float(x[0].dtype())) fail<TypeError>("model", "needs floats, but has ", x[0].dtype());
    return arrays::packed_on(frame.arrays, frame.ctx, x[0],
                             as_features ? frame.dtype : accumulator_of(x[0].dtype()));
  });
  builder.derivations[builder.close(rows)] = Conversion{builder.close(first.inputs[0])};
  return builder.close(rows);
}

std::vector<Operator> array_operators() {
  return {
      {"constant", compile_constant, 0, 0, {"value", "dtype", "array"}},
      {"size", compile_size, 1, 1, {"axis"}},
      {"cast", compile_cast, 1, 1, {"dtype"}},
      {"elementwise", compile_elementwise, 1, 3, {"function"}},
      {"reshape", compile_reshape, 1, 1 + kMaxRank, {"shape"}},
      {"expand", compile_expand, 1, 1 + kMaxRank, {"shape"}},
      {"arange", compile_arange, 0, kMaxRank, {"shape"}},
      {"permute", compile_permute, 1, 1, {"axes"}},
      {"slice", compile_slice, 1, 3, {"axis", "bounds", "step"}},
      {"concat", compile_concat, 1, kMaxGraphNodes, {"axis"}},
      {"reduce", compile_reduce, 1, 1, {"function", "axis"}},
      {"scan", compile_scan, 1, 1, {"function", "axis"}},
      {"matmul", compile_matmul, 2, 2},
      {"argsort", compile_argsort, 1, 1, {"axis", "descending"}},
      {"nonzero", compile_nonzero, 1, 1},
      {"searchsorted", compile_searchsorted, 2, 2, {"side"}},
      {"take", compile_take, 2, 2},
      {"scatter", compile_scatter, 3, 3, {"function"}},
      {"check", compile_check, 1, 1, {"message"}},
      {"integers", compile_integers, 1, 1, {"channels"}},
  };
}

}  // namespace voxlace::model
