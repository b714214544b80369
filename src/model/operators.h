#pragma once

#include <string_view>
#include <vector>

#include "io/json.h"
#include "model/builder.h"

// An operator checks a node and adds its steps. operators.cpp holds the table of them.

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
  [[nodiscard]] Enum choice(std::string_view key, std::initializer_list<std::string_view> names,
                            std::optional<Enum> fallback = std::nullopt) const {
    return fallback && !json.has(key) ? *fallback : static_cast<Enum>(position(key, names));
  }
  [[nodiscard]] int position(std::string_view key,
                             std::initializer_list<std::string_view> names) const;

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

struct Operator {
  std::string_view name;
  Value (*compile)(Builder&, Node&);
  std::size_t fewest_inputs;
  std::size_t most_inputs;
  /// Any other attribute is refused.
  std::vector<std::string_view> attributes{};
};

[[nodiscard]] const Operator& operator_of(const io::JsonValue& node);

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

Value compile_points(Builder& builder, Node& node);
Value compile_voxelize(Builder& builder, Node& node);
Value compile_devoxelize(Builder& builder, Node& node);
Value compile_point_rows(Builder& builder, Node& node);
Value compile_argmax(Builder& builder, Node& node);

Value compile_cells(Builder& builder, Node& node);

Value compile_conv(Builder& builder, Node& node);
Value compile_subm_conv(Builder& builder, Node& node);
Value compile_conv_transpose(Builder& builder, Node& node);
Value compile_normalized_subm_conv(Builder& builder, Node& node);
Value compile_normalized_conv_transpose(Builder& builder, Node& node);
Value compile_linear(Builder& builder, Node& node);

Value compile_pool(Builder& builder, Node& node);
Value compile_pool_transpose(Builder& builder, Node& node);
Value compile_trilinear_upsample(Builder& builder, Node& node);
Value compile_global_pool(Builder& builder, Node& node);
Value compile_broadcast(Builder& builder, Node& node);

Value compile_scale_shift(Builder& builder, Node& node);
Value compile_activation(Builder& builder, Node& node);
Value compile_add(Builder& builder, Node& node);
Value compile_layer_norm(Builder& builder, Node& node);
Value compile_rms_norm(Builder& builder, Node& node);
Value compile_softmax(Builder& builder, Node& node);
Value compile_pad_channels(Builder& builder, Node& node);
Value compile_embedding(Builder& builder, Node& node);

Value compile_binary(Builder& builder, Node& node);
Value compile_cat(Builder& builder, Node& node);
Value compile_reindex(Builder& builder, Node& node);

Value compile_prune(Builder& builder, Node& node);
Value compile_prune_mask(Builder& builder, Node& node);
Value compile_crop(Builder& builder, Node& node);
Value compile_topk_rows(Builder& builder, Node& node);
Value compile_greater(Builder& builder, Node& node);

Value compile_sparse(Builder& builder, Node& node);
Value compile_replace(Builder& builder, Node& node);
Value compile_features(Builder& builder, Node& node);
Value compile_coords(Builder& builder, Node& node);
Value compile_active_rows(Builder& builder, Node& node);

}  // namespace voxlace::model
