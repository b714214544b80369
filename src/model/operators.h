#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "io/json.h"
#include "model/builder.h"
#include "voxlace/primitives.h"
#include "voxlace/spellings.h"

// An operator checks a node and adds its steps. Each *_operators.cpp file lists its own.

namespace voxlace::model {

/// A node of the graph, as its operator sees it.
struct Node {
  io::JsonValue json;
  std::vector<Value> inputs;
  const io::NamedArrays& weights;

  /// An input, which must be of one of these kinds.
  [[nodiscard]] Value& input(std::size_t index, std::initializer_list<PortKind> kinds);
  /// An input that has features: a sparse tensor or an array.
  [[nodiscard]] Value& features(std::size_t index) {
    return input(index, {PortKind::sparse, PortKind::array});
  }

  /// The slot of an input's array, which may be of any type and on the host.
  [[nodiscard]] Slot data(Builder& builder, std::size_t index);
  /// The slot of an input that is int32 (N,): labels, or integers without channels.
  [[nodiscard]] Slot list(Builder& builder, std::size_t index);
  /// The cells of a sparse input, which has the dimensions of the first.
  [[nodiscard]] const Cells& cells(std::size_t index);

  /// Requires one channel count of the two inputs, and gives it to one that lacks it.
  void match_channels();

  /// The number at `key`, which may be the text "inf", "-inf" or "nan"; `fallback` if it is absent.
  [[nodiscard]] double number(std::string_view key, double fallback) const;
  /// Likewise, and positive and finite.
  [[nodiscard]] double positive(std::string_view key, double fallback) const;

  /// The enumerator whose name is at `key`, given the names in order.
  template <class Enum>
  [[nodiscard]] Enum choice(std::string_view key, Spellings names,
                            std::optional<Enum> fallback = std::nullopt) const {
    return fallback && !json.has(key) ? *fallback : static_cast<Enum>(position(key, names));
  }
  [[nodiscard]] int position(std::string_view key, Spellings names) const;

  /// The float array that the attribute names.
  [[nodiscard]] Array weight(std::string_view attribute, const Shape& shape) const;
  /// Likewise, but not defined if the attribute is absent.
  [[nodiscard]] Array optional_weight(std::string_view attribute, const Shape& shape) const {
    return json.has(attribute) ? weight(attribute, shape) : Array();
  }

  /// The result of `call()`, whose ValueError becomes one that names this node.
  template <class Call>
  auto checked(const Call& call) const {
    try {
      return call();
    } catch (const ValueError& error) {
      json.refuse("cannot work: ", error.what());
    }
  }
};

/// Where a node's cell reads its first input. It reads the others, such as a target, in place.
enum class Footprint : std::uint8_t {
  anywhere,  ///< so a model that needs the node cannot run in tiles
  in_place,
  finer,    ///< through the node's kernel
  coarser,  ///< through the transpose of the node's kernel
  tent,     ///< like `coarser`, through the `tent_kernel` of the node's stride
  // For these two, a second input must be the model's points.
  own_voxel,
  interpolation,
};

struct Operator {
  std::string name;
  std::function<Value(Builder&, Node&)> compile;
  std::size_t fewest_inputs;
  std::size_t most_inputs;
  /// Any other attribute is refused.
  std::vector<std::string_view> attributes{};
  /// A function, if it depends on the node's attributes.
  std::variant<Footprint, Footprint (*)(const io::JsonValue& node)> footprint = Footprint::anywhere;
};

/// The row for a primitive that is a node. A relation has two directions, and so two rows.
[[nodiscard]] Operator node_of(const primitives::Primitive& primitive, bool transposed = false);

// operators.cpp joins these lists. The primitives come last, so another list may adapt their rows.
[[nodiscard]] std::vector<Operator> array_operators();
[[nodiscard]] std::vector<Operator> cell_operators();
[[nodiscard]] std::vector<Operator> convolution_operators();
[[nodiscard]] std::vector<Operator> feature_operators();
[[nodiscard]] std::vector<Operator> point_operators();
[[nodiscard]] std::vector<Operator> pooling_operators();
[[nodiscard]] std::vector<Operator> primitive_operators();
[[nodiscard]] std::vector<Operator> row_operators();
[[nodiscard]] std::vector<Operator> search_operators();
[[nodiscard]] std::vector<Operator> tensor_operators();

[[nodiscard]] const Operator& operator_of(const io::JsonValue& node);
[[nodiscard]] Footprint footprint_of(const io::JsonValue& node);

/// An attribute with one value for all axes or one for each, read with `read(item)`.
template <class T, class Read>
[[nodiscard]] PerAxis<T> per_axis(const io::JsonValue& value, int dims, const Read& read) {
  const std::vector items = value.is_list() ? value.items() : std::vector(dims, value);
  if (std::ssize(items) != dims) value.refuse("needs ", dims, " values, but has ", items.size());
  PerAxis<T> result;
  for (const io::JsonValue& item : items) result.push_back(static_cast<T>(read(item)));
  return result;
}

/// Integers of at least `least`, or `fallback` on every axis if `key` is absent.
[[nodiscard]] Axes read_axes(const io::JsonValue& object, std::string_view key, int dims,
                             std::int64_t least, std::int32_t fallback);

/// The grid of a node's attributes, spelled out.
[[nodiscard]] VoxelGrid grid_of(const io::JsonValue& node, int dims);
/// These attributes, and those of a kernel.
[[nodiscard]] std::vector<std::string_view> kernel_and(std::vector<std::string_view> attributes);
/// The kernel of a node's attributes.
[[nodiscard]] KernelSpec kernel_of(const io::JsonValue& node, int dims);
/// The same for the cells of input 0, checked and spelled out.
[[nodiscard]] KernelSpec kernel_of(Node& node);
/// From input 0 to its parents, or to the cells of input 1.
[[nodiscard]] Link forward_link(Builder& builder, Node& node, const KernelSpec& spec);
/// From input 0 to every finer site that a tap reaches, or to the cells of input 1.
[[nodiscard]] Link transposed_link(Builder& builder, Node& node, const KernelSpec& spec);

/// Puts the inputs on the same rows: by the node's `join` if it has one, with a fill for each.
void align_inputs(Builder& builder, Node& node, const std::vector<double>& fills);
/// `op` of the two inputs in one step, if their join makes a new set.
[[nodiscard]] std::optional<Value> combine_on_new_cells(Builder& builder, Node& node, BinaryOp op);

/// Replaces the value's features with `compute(frame, features)`.
template <class Compute>
Value map_features(Builder& builder, Value value, const Compute& compute) {
  const Slot feats = builder.close(value);
  value.data = builder.emit(StepKind::layer, {feats}, [=](const Frame& frame) {
    return compute(frame, frame.get<Array>(feats));
  });
  return value;
}

/// Likewise for input 0, with a result on the cells that `link` leads to.
template <class Compute>
Value over_link(Builder& builder, Node& node, const Link& link, const Compute& compute) {
  Value result = map_features(builder, node.inputs[0], compute);
  builder.program.steps.back().reads.push_back(link.relation);
  result.cells = link.output;
  return result;
}

}  // namespace voxlace::model
