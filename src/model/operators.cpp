#include "model/operators.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/fork.h"
#include "io/text.h"
#include "voxlace/size_limits.h"

namespace voxlace::model {
namespace {

const std::vector<Operator>& operators() {
  const auto kernel_and = [](std::vector<std::string_view> names) {
    names.insert(names.end(), {"kernel_size", "stride", "padding", "dilation", "offsets"});
    return names;
  };
  const ForkGuard guard;
  static const std::vector<std::string_view> kJoin{"join", "lhs_fill", "rhs_fill"};
  static const std::vector<Operator> kTable{
      {"points", compile_points, 1, 3},
      {"voxelize",
       compile_voxelize,
       1,
       2,
       {"voxel_size", "origin", "features", "reduction", "stride"}},
      {"devoxelize", compile_devoxelize, 2, 2, {"voxel_size", "origin", "interpolation"}},
      {"point_rows", compile_point_rows, 2, 2},
      {"argmax", compile_argmax, 1, 2},

      {"cells", compile_cells, 1, 1, kernel_and({"to", "lower", "upper", "margin", "within"})},
      {"conv", compile_conv, 1, 2, kernel_and({"weight", "bias", "groups"})},
      {"subm_conv",
       compile_subm_conv,
       1,
       1,
       {"weight", "bias", "groups", "kernel_size", "dilation"}},
      {"conv_transpose", compile_conv_transpose, 1, 2, kernel_and({"weight", "bias", "groups"})},
      {"normalized_subm_conv",
       compile_normalized_subm_conv,
       1,
       1,
       {"weight", "bias", "eps", "kernel_size", "dilation"}},
      {"normalized_conv_transpose", compile_normalized_conv_transpose, 1, 2,
       kernel_and({"weight", "bias", "eps"})},
      {"linear", compile_linear, 1, 1, {"weight", "bias"}},

      {"pool", compile_pool, 1, 2, kernel_and({"mode", "fill"})},
      {"pool_transpose", compile_pool_transpose, 1, 2, kernel_and({"mode"})},
      {"trilinear_upsample", compile_trilinear_upsample, 1, 2, {"stride"}},
      {"global_pool", compile_global_pool, 1, 1, {"mode", "batch_size"}},
      {"broadcast", compile_broadcast, 2, 2, {"mode"}},

      {"scale_shift", compile_scale_shift, 1, 1, {"scale", "shift"}},
      {"activation", compile_activation, 1, 1, {"kind", "slope", "beta", "threshold"}},
      {"layer_norm", compile_layer_norm, 1, 1, {"scale", "shift", "eps"}},
      {"rms_norm", compile_rms_norm, 1, 1, {"scale", "shift", "eps"}},
      {"softmax", compile_softmax, 1, 1},
      {"pad_channels", compile_pad_channels, 1, 1, {"channels"}},
      {"embedding", compile_embedding, 1, 1, {"weight"}},

      {"add", compile_add, 2, 2, kJoin},
      {"sub", compile_binary, 2, 2, kJoin},
      {"mul", compile_binary, 2, 2, kJoin},
      {"maximum", compile_binary, 2, 2, kJoin},
      {"minimum", compile_binary, 2, 2, kJoin},
      {"cat", compile_cat, 1, kMaxChannels, {"join", "fill"}},
      {"reindex", compile_reindex, 2, 2, {"fill"}},

      {"prune", compile_prune, 2, 2},
      {"prune_mask", compile_prune_mask, 2, 2},
      {"crop", compile_crop, 1, 1, {"min_coord", "max_coord"}},
      {"topk_rows", compile_topk_rows, 1, 1, {"counts", "rho"}},
      {"greater", compile_greater, 1, 1, {"channel", "threshold"}},

      {"sparse", compile_sparse, 2, 3, {"stride"}},
      {"replace", compile_replace, 2, 2},
      {"features", compile_features, 1, 1},
      {"coords", compile_coords, 1, 1},
      {"active_rows", compile_active_rows, 1, 1},
  };
  return kTable;
}

}  // namespace

const Operator& operator_of(const io::JsonValue& node) {
  const std::string name = node["op"].text();
  const auto found = std::ranges::find(operators(), name, &Operator::name);
  if (found == operators().end()) node.refuse("has the unknown operator ", io::in_quotes(name));
  return *found;
}

Value& Node::input(std::size_t index, std::initializer_list<PortKind> kinds) {
  if (std::ranges::count(kinds, inputs[index].kind) == 0) {
    json.refuse("cannot take ", name_of(inputs[index].kind), " as input ", index, "; it takes ",
                name_of(*kinds.begin()));
  }
  return inputs[index];
}

Slot Node::list(Builder& builder, std::size_t index) {
  Value& value = input(index, {PortKind::integers, PortKind::labels});
  if (value.kind == PortKind::integers && value.channels != 0) {
    json.refuse("needs integers of shape (N,) as input ", index, ", not (N, ", value.channels, ')');
  }
  return builder.close(value);
}

const Cells& Node::cells(std::size_t index) {
  const Cells& found = input(index, {PortKind::sparse}).cells;
  if (found.dims() != inputs[0].cells.dims()) {
    json.refuse("has an input of ", inputs[0].cells.dims(), " dimensions and a target of ",
                found.dims());
  }
  return found;
}

void Node::match_channels() {
  std::int64_t& lhs = inputs[0].channels;
  std::int64_t& rhs = inputs[1].channels;
  if (lhs != rhs && lhs != 0 && rhs != 0) {
    json.refuse(json["op"].text() == "add" ? "adds " : "joins ", lhs, " channels to ", rhs);
  }
  lhs = rhs = std::max(lhs, rhs);
}

double Node::number(std::string_view key, double fallback) const {
  if (!json.has(key)) return fallback;
  if (!json[key].is_text()) return json[key].number();
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  constexpr double kValues[] = {kInfinity, -kInfinity, std::numeric_limits<double>::quiet_NaN()};
  return kValues[position(key, {"inf", "-inf", "nan"})];
}

double Node::positive(std::string_view key, double fallback) const {
  const double value = number(key, fallback);
  if (!std::isfinite(value) || value <= 0)
    json.refuse("needs a positive ", key, ", but has ", value);
  return value;
}

int Node::position(std::string_view key, std::initializer_list<std::string_view> names) const {
  const std::string name = json[key].text();
  const auto* const found = std::ranges::find(names, name);
  if (found == names.end()) {
    json.refuse("has the ", key, ' ', io::in_quotes(name), ", not one of ", io::joined(names));
  }
  return static_cast<int>(found - names.begin());
}

Array Node::weight(std::string_view attribute, const Shape& shape) const {
  const std::string name = json[attribute].text();
  const auto found = weights.find(name);
  if (found == weights.end()) json.refuse("needs the missing array ", io::in_quotes(name));
  const Array& array = found->second;
  const auto matches = [](std::int64_t extent, std::int64_t wanted) {
    return wanted < 0 ? extent >= 1 && extent <= (wanted == kAnyRows ? kMaxRows : kMaxChannels)
                      : extent == wanted;
  };
  if (!is_float(array.dtype()) || !std::ranges::equal(array.shape(), shape, matches)) {
    std::vector<std::string> extents;
    for (const std::int64_t extent : shape) {
      extents.push_back(extent == kAnyRows ? "1 to kMaxRows"
                        : extent < 0       ? "1 to kMaxChannels"
                                           : std::to_string(extent));
    }
    json.refuse("needs a float ", attribute, " of shape (", io::joined(extents), "), but ",
                io::in_quotes(name), " is ", array.dtype(), " of shape ", array.shape());
  }
  return array;
}

Axes read_axes(const io::JsonValue& object, std::string_view key, int dims, std::int64_t least,
               std::int32_t fallback) {
  if (!object.has(key)) return Axes(fallback).spelled_out(dims, "model", key);
  return per_axis<std::int32_t>(
      object[key], dims, [&](const io::JsonValue& item) { return item.integer(least, kMaxReach); });
}

}  // namespace voxlace::model
