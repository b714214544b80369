// Row-by-row operators. Each joins the open step before it where that step's order allows: bias or
// scale and shift, then a residual, then an activation.

#include <algorithm>
#include <array>

#include "model/operators.h"
#include "voxlace/folding.h"
#include "voxlace/layers.h"
#include "voxlace/size_limits.h"

namespace voxlace::model {
namespace {

/// Makes `value` an open elementwise step that does nothing yet.
OpenElementwise& start_elementwise(Builder& builder, Value& value) {
  const Slot feats = builder.close(value);
  return value.data.emplace<OpenElementwise>(OpenElementwise{feats});
}

/// The unused residual of the value's open step, or null.
Slot* free_residual(Value& value) {
  auto* const conv = std::get_if<OpenConvolution>(&value.data);
  if (conv != nullptr && conv->residual == kNoSlot && !conv->relu) return &conv->residual;
  auto* const rows = std::get_if<OpenElementwise>(&value.data);
  const bool is_free =
      rows != nullptr && rows->residual == kNoSlot && rows->activation.kind == ActivationKind::none;
  return is_free ? &rows->residual : nullptr;
}

/// The batch norm that scales and shifts, and does no more. One of the two may be left out.
Norm as_norm(const Array& scale, const Array& shift) {
  const Array zeros = Context().zeros((scale.defined() ? scale : shift).shape(), DType::float32);
  return {.weight = scale, .bias = shift, .mean = zeros, .var = zeros, .eps = 1};
}

/// The one scale and shift that do the work of `first` and then `second`, both from `as_norm`.
Norm composed(const Norm& first, const Norm& second) {
  Array gain = first.weight;
  if (!gain.defined()) {
    gain = Context().empty(first.mean.shape(), DType::float32);
    std::fill_n(gain.data<float>(), gain.size(), 1.0F);
  }
  const auto [scale, shift] = fold_norm(gain, first.bias, second);
  return as_norm(scale, shift);
}

/// The kernels of groups take a weight that was folded before the run.
bool takes_scale_shift(const Value& value) {
  const auto* const conv = std::get_if<OpenConvolution>(&value.data);
  return conv == nullptr || !(conv->has_statistics || (conv->groups > 1 && conv->layer.has_lent()));
}

/// A step that gives `normalize(frame, feats, norm)`, for the node's scale, shift and eps.
template <class Normalize>
Value norm_of(Builder& builder, Node& node, const Normalize& normalize) {
  const Value& value = node.features(0);
  const int scale = builder.constant(node.optional_weight("scale", {value.weight_channels()}));
  const int shift = builder.constant(node.optional_weight("shift", {value.weight_channels()}));
  const double eps = node.positive("eps", Norm().eps);
  return map_features(builder, value, [=](const Frame& frame, const Array& feats) {
    return normalize(
        frame, feats,
        Norm{.weight = frame.constant(scale), .bias = frame.constant(shift), .eps = eps});
  });
}

Value row_norm(Builder& builder, Node& node,
               Array (*normalize)(const Context&, const Array&, const Norm&)) {
  return norm_of(builder, node, [=](const Frame& frame, const Array& feats, const Norm& norm) {
    return normalize(frame.ctx, feats, norm);
  });
}

/// Puts the two inputs on the same rows.
void align_pair(Builder& builder, Node& node) {
  align_inputs(builder, node, {node.number("lhs_fill", 0), node.number("rhs_fill", 0)});
  node.match_channels();
}

/// Waits for the device. -1 stands for no row, as it does for no label.
void check_indices(const Context& ctx, const Array& indices, std::int64_t rows) {
  for (const std::int32_t index : to_vector<std::int32_t>(ctx, indices)) {
    if (index < -1 || index >= rows) {
      fail<ValueError>("embedding", "the index ", index, " is outside its table of ", rows,
                       " rows");
    }
  }
}

Value compile_scale_shift(Builder& builder, Node& node) {
  Value& value = node.features(0);
  const Array scale = node.optional_weight("scale", {value.weight_channels()});
  const Array shift = node.optional_weight("shift", {value.weight_channels()});
  if (!scale.defined() && !shift.defined()) return value;
  if (is_lent(scale) || is_lent(shift)) node.json.refuse("cannot take lent arrays");
  if (free_residual(value) == nullptr || !takes_scale_shift(value))
    start_elementwise(builder, value);
  auto* const conv = std::get_if<OpenConvolution>(&value.data);
  std::optional<Norm>& norm =
      conv != nullptr ? conv->layer.norm : std::get<OpenElementwise>(value.data).norm;
  const Norm next = as_norm(scale, shift);
  norm = norm ? node.checked([&] { return composed(*norm, next); }) : next;
  return value;
}

/// Without statistics, a batch norm takes those of its input.
bool is_measured(const io::JsonValue& node) { return !node.has("mean") && !node.has("var"); }

Footprint footprint_of_batch_norm(const io::JsonValue& node) {
  return is_measured(node) ? Footprint::anywhere : Footprint::in_place;
}

Value measured_norm(Builder& builder, Node& node) {
  const Slot cells = node.features(0).cells.slot;
  Value result =
      norm_of(builder, node, [=](const Frame& frame, const Array& feats, const Norm& norm) {
        const auto* const set = cells == kNoSlot ? nullptr : &frame.get<CoordinateSet>(cells);
        const bool is_padded = set != nullptr && set->is_padded();
        return batch_norm(frame.ctx, feats, norm,
                          is_padded ? set->active_rows(frame.ctx) : Array());
      });
  builder.program.steps.back().reads.push_back(cells);
  // An array does not say which of its rows are padding.
  builder.program.steps.back().is_replayable = cells != kNoSlot;
  return result;
}

Value compile_batch_norm(Builder& builder, Node& node) {
  if (is_measured(node.json)) return measured_norm(builder, node);
  Value& value = node.features(0);
  const Array mean = node.weight("mean", {value.weight_channels()});
  const Norm norm{node.optional_weight("scale", mean.shape()),
                  node.optional_weight("shift", mean.shape()), mean,
                  node.weight("var", mean.shape()), node.positive("eps", Norm().eps)};
  auto* const conv = std::get_if<OpenConvolution>(&value.data);
  if (conv != nullptr && conv->groups == 1 && !conv->layer.norm &&
      free_residual(value) != nullptr) {
    conv->layer.norm = norm;
    conv->has_statistics = true;
    return value;
  }
  const std::array arrays{builder.constant(norm.weight), builder.constant(norm.bias),
                          builder.constant(norm.mean), builder.constant(norm.var)};
  return map_features(
      builder, value, [arrays, eps = norm.eps](const Frame& frame, const Array& feats) {
        return batch_norm(frame.ctx, feats,
                          {frame.constant(arrays[0]), frame.constant(arrays[1]),
                           frame.constant(arrays[2]), frame.constant(arrays[3]), eps});
      });
}

Value compile_train_batch_norm(Builder& builder, Node& node) {
  if (!builder.is_live) node.json.refuse("trains, which a model file cannot");
  Value& value = node.features(0);
  const auto lent = [&](std::string_view key) {
    if (!node.json.has(key)) return Array();
    const auto found = node.weights.find(node.json[key].text());
    if (found == node.weights.end() || !is_lent(found->second))
      node.json.refuse("needs a lent array as its ", key);
    return found->second;
  };
  value.data =
      OpenTrainingNorm{builder.close(value),
                       {lent("scale"), lent("shift"), node.positive("eps", Norm().eps)},
                       {lent("mean"), lent("var"), lent("batches"), node.number("momentum", 0)},
                       builder.new_slot()};
  return value;
}

Value compile_activation(Builder& builder, Node& node) {
  Activation activation{node.choice<ActivationKind>(
      "kind", {"none", "relu", "leaky_relu", "silu", "gelu", "sigmoid", "tanh", "gelu_tanh",
               "gelu_fast", "softplus", "exp", "round"})};
  activation.slope = node.number("slope", activation.slope);
  activation.beta = node.positive("beta", activation.beta);
  activation.threshold = node.number("threshold", activation.threshold);

  Value& value = node.features(0);
  auto* const conv = std::get_if<OpenConvolution>(&value.data);
  auto* const rows = std::get_if<OpenElementwise>(&value.data);
  auto* const trained = std::get_if<OpenTrainingNorm>(&value.data);
  if (conv != nullptr && activation.kind == ActivationKind::relu) {
    conv->relu = true;
  } else if (trained != nullptr && activation.kind == ActivationKind::relu) {
    trained->norm.relu = true;
  } else if (rows != nullptr && rows->activation.kind == ActivationKind::none) {
    rows->activation = activation;
  } else {
    start_elementwise(builder, value).activation = activation;
  }
  return value;
}

Value compile_layer_norm(Builder& builder, Node& node) {
  return row_norm(builder, node, layer_norm);
}

Value compile_rms_norm(Builder& builder, Node& node) { return row_norm(builder, node, rms_norm); }

Value compile_softmax(Builder& builder, Node& node) {
  return map_features(builder, node.features(0), [](const Frame& frame, const Array& scores) {
    return softmax_channels(frame.ctx, scores);
  });
}

Value compile_pad_channels(Builder& builder, Node& node) {
  const std::int64_t channels = node.json["channels"].integer(1, kMaxChannels);
  Value result =
      map_features(builder, node.features(0), [=](const Frame& frame, const Array& feats) {
        if (feats.cols() > channels) {
          fail<ValueError>("model", "a layer takes up to ", channels, " channels, but got ",
                           feats.cols());
        }
        Array padded = frame.ctx.zeros({feats.rows(), channels}, feats.dtype());
        copy_into(frame.ctx, feats, padded.slice(1, 0, feats.cols()));
        return padded;
      });
  result.channels = channels;
  return result;
}

Value compile_embedding(Builder& builder, Node& node) {
  const Array weight = node.weight("weight", {kAnyRows, kAnyChannels});
  const int table = builder.constant(weight);
  const Slot rows = node.list(builder, 0);
  const Value& source = node.inputs[0];
  const bool always_fits =
      source.kind == PortKind::labels && source.channels > 0 && source.channels <= weight.rows();
  const Slot result = builder.emit(StepKind::layer, {rows}, [=](const Frame& frame) {
    const Array values = frame.constant(table);
    // A replay takes no integers from its caller, and cannot wait.
    if (!always_fits && frame.capacities == nullptr) {
      check_indices(frame.ctx, frame.get<Array>(rows), values.rows());
    }
    return packed(frame.ctx,
                  gather_rows(frame.ctx, {frame.get<Array>(rows), values.rows()}, values),
                  frame.dtype);
  });
  return {PortKind::array, weight.cols(), {}, result, source.per_point};
}

Value compile_add(Builder& builder, Node& node) {
  if (const auto sum = combine_on_new_cells(builder, node, BinaryOp::add)) return *sum;
  align_pair(builder, node);
  Value& sum = node.inputs[0];
  Value& other = node.inputs[1];
  if (free_residual(sum) == nullptr) std::swap(sum, other);
  if (free_residual(sum) == nullptr) start_elementwise(builder, sum);
  *free_residual(sum) = builder.close(other);
  return sum;
}

Value compile_binary(Builder& builder, Node& node) {
  const auto op = node.choice<BinaryOp>("op", {"add", "sub", "mul", "maximum", "minimum"});
  if (const auto result = combine_on_new_cells(builder, node, op)) return *result;
  align_pair(builder, node);
  Value result = node.inputs[0];
  const Slot lhs = builder.close(result);
  const Slot rhs = builder.close(node.inputs[1]);
  result.data = builder.emit(StepKind::layer, {lhs, rhs}, [=](const Frame& frame) {
    return combine(frame.ctx, op, frame.get<Array>(lhs), frame.get<Array>(rhs));
  });
  return result;
}

Value compile_cat(Builder& builder, Node& node) {
  align_inputs(builder, node, std::vector(node.inputs.size(), node.number("fill", 0)));
  Value result = node.inputs[0];
  result.channels = 0;
  std::vector<Slot> slots;
  Concatenation joined;
  for (Value& part : node.inputs) {
    slots.push_back(builder.close(part));
    joined.parts.emplace_back(slots.back(), part.channels);
    result.channels += part.channels;
  }
  if (std::ranges::count(node.inputs, 0, &Value::channels) > 0) result.channels = 0;
  result.data = builder.emit_concatenation(slots);
  builder.derivations[builder.close(result)] = joined;
  return result;
}

}  // namespace

std::vector<Operator> feature_operators() {
  using enum Footprint;
  const std::vector<std::string_view> join{"join", "lhs_fill", "rhs_fill"};
  return {
      {"scale_shift", compile_scale_shift, 1, 1, {"scale", "shift"}, in_place},
      {"batch_norm",
       compile_batch_norm,
       1,
       1,
       {"scale", "shift", "mean", "var", "eps"},
       footprint_of_batch_norm},
      {"train_batch_norm",
       compile_train_batch_norm,
       1,
       1,
       {"scale", "shift", "mean", "var", "batches", "momentum", "eps"}},
      {"activation", compile_activation, 1, 1, {"kind", "slope", "beta", "threshold"}, in_place},
      {"layer_norm", compile_layer_norm, 1, 1, {"scale", "shift", "eps"}, in_place},
      {"rms_norm", compile_rms_norm, 1, 1, {"scale", "shift", "eps"}, in_place},
      {"softmax", compile_softmax, 1, 1, {}, in_place},
      {"pad_channels", compile_pad_channels, 1, 1, {"channels"}, in_place},
      {"embedding", compile_embedding, 1, 1, {"weight"}, in_place},
      {"add", compile_add, 2, 2, join, in_place},
      {"sub", compile_binary, 2, 2, join, in_place},
      {"mul", compile_binary, 2, 2, join, in_place},
      {"maximum", compile_binary, 2, 2, join, in_place},
      {"minimum", compile_binary, 2, 2, join, in_place},
      {"cat", compile_cat, 1, kMaxChannels, {"join", "fill"}, in_place},
  };
}

}  // namespace voxlace::model
