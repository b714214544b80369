#include "model/operators.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <limits>

#include "core/fork.h"
#include "io/text.h"
#include "voxlace/size_limits.h"

namespace voxlace::model {
namespace {

const std::vector<Operator>& operators() {
  const ForkGuard guard;
  static const std::vector<Operator> kTable = [] {
    std::vector<Operator> all;
    for (const auto list : {
             array_operators,
             cell_operators,
             convolution_operators,
             feature_operators,
             point_operators,
             pooling_operators,
             row_operators,
             search_operators,
             tensor_operators,
             primitive_operators,
         }) {
      std::ranges::move(list(), std::back_inserter(all));
    }
    return all;
  }();
  return kTable;
}

}  // namespace

const Operator& operator_of(const io::JsonValue& node) {
  const std::string name = node["op"].text();
  const auto found = std::ranges::find(operators(), name, &Operator::name);
  if (found == operators().end()) node.refuse("has the unknown operator ", io::in_quotes(name));
  return *found;
}

Footprint footprint_of(const io::JsonValue& node) {
  const auto& footprint = operator_of(node).footprint;
  const auto* const fixed = std::get_if<Footprint>(&footprint);
  return fixed != nullptr ? *fixed : std::get<1>(footprint)(node);
}

Value& Node::input(std::size_t index, std::initializer_list<PortKind> kinds) {
  if (std::ranges::count(kinds, inputs[index].kind) == 0) {
    json.refuse("cannot take ", name_of(inputs[index].kind), " as input ", index, "; it takes ",
                name_of(*kinds.begin()));
  }
  return inputs[index];
}

Slot Node::data(Builder& builder, std::size_t index) {
  if (inputs[index].kind == PortKind::points) json.refuse("cannot take points as input ", index);
  return builder.close(inputs[index]);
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

int Node::position(std::string_view key, Spellings names) const {
  const std::string name = json[key].text();
  const auto found = std::ranges::find(names, name);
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
