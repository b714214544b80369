#include "tiling/receptive_field.h"

#include <cmath>
#include <map>
#include <set>

#include "core/arithmetic.h"
#include "io/text.h"
#include "model/clouds.h"
#include "model/operators.h"

namespace voxlace::tiling {
namespace {

using io::JsonValue;
using model::Footprint;
using Reach = ReceptiveField::Reach;

/// No cell lies beyond int32, and ranges within it cannot overflow.
Range within_int32(std::int64_t least, std::int64_t greatest) {
  return {std::clamp<std::int64_t>(least, INT32_MIN, INT32_MAX),
          std::clamp<std::int64_t>(greatest, INT32_MIN, INT32_MAX)};
}

Reach across_kernel(const JsonValue& node, Footprint footprint) {
  const KernelSpec spec = model::kernel_of(node, kDims);
  // Of fine - coarse * stride. A coarse cell's children count too: they decide that it exists.
  Box shifts;
  const std::vector<std::int32_t> offsets = kernel_offsets(spec, kDims);
  for (int axis = 0; axis < kDims; ++axis) {
    const std::int64_t last_child = spec.stride[axis] - 1;
    shifts.axes[axis] = {footprint == Footprint::tent ? -last_child : 0, last_child};
    for (std::size_t i = axis; i < offsets.size(); i += kDims) {
      const std::int64_t shift = offsets[i] - spec.padding[axis];
      shifts.axes[axis].include({shift, shift});
    }
  }
  return [=, strides = spec.stride](int axis, Range own) {
    const std::int64_t stride = strides[axis];
    const Range shift = shifts.axes[axis];
    if (footprint == Footprint::finer) {
      return within_int32(own.least * stride + shift.least, own.greatest * stride + shift.greatest);
    }
    return within_int32(-floor_div(shift.greatest - own.least, stride),
                        floor_div(own.greatest - shift.least, stride));
  };
}

/// From points in voxels of `own` to the cells around them on the grid `read`.
Reach across_grids(const VoxelGrid& own, const VoxelGrid& read) {
  return [=](int axis, Range voxels) {
    const auto cell_at = [&](std::int64_t voxel, double side) {
      const double from_origin = static_cast<double>(voxel) * own.voxel_size[axis];
      const double position = own.origin[axis] + from_origin - read.origin[axis];
      // Points may be placed in float32, whose few roundings this exceeds.
      const double error = 0x1p-21 * (std::abs(own.origin[axis]) + std::abs(from_origin) +
                                      std::abs(read.origin[axis]));
      const double cell = std::floor((position + side * error) / read.voxel_size[axis]);
      return static_cast<std::int64_t>(std::clamp(cell, -0x1p32, 0x1p32));
    };
    return within_int32(cell_at(voxels.least, -1), cell_at(voxels.greatest + 1, 1) + 1);
  };
}

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  fail<ValueError>("model", "it cannot run in tiles: ", parts...);
}

/// Names the first of these nodes, which come last first, that may look anywhere.
void check_bounded(const std::vector<JsonValue>& nodes, const std::string& points) {
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    const Footprint footprint = model::footprint_of(*node);
    const std::vector<std::string> inputs = node->texts("inputs");
    const bool is_at_points =
        footprint == Footprint::own_voxel || footprint == Footprint::interpolation;
    if (footprint == Footprint::anywhere ||
        (is_at_points && inputs.size() > 1 && inputs[1] != points)) {
      refuse("node ", io::in_quotes((*node)["name"].text()), " (", (*node)["op"].text(),
             ") has no bounded receptive field");
    }
  }
}

/// The nodes that `value` depends on, and the checks that every run makes, last first.
std::vector<JsonValue> nodes_behind(const JsonValue& graph, const std::string& value) {
  const std::vector<JsonValue> all = graph["nodes"].items();
  std::vector<JsonValue> nodes;
  std::set<std::string> read{value};
  for (auto node = all.rbegin(); node != all.rend(); ++node) {
    if (!read.contains((*node)["name"].text()) && (*node)["op"].text() != "check") continue;
    for (const std::string& input : node->texts("inputs")) read.insert(input);
    nodes.push_back(*node);
  }
  return nodes;
}

}  // namespace

ReceptiveField::ReceptiveField(const Model& model, const Port& output) {
  const JsonValue graph = JsonValue::parse(model.graph(), "model", "graph");
  const std::string value =
      graph["outputs"].items()[&output - model.info().outputs.data()]["value"].text();
  const std::vector<JsonValue> nodes = nodes_behind(graph, value);
  check_bounded(nodes, model::points_input(model).name);

  const auto makes_voxels = [](const JsonValue& node) { return node["op"].text() == "voxelize"; };
  if (const auto count = std::ranges::count_if(nodes, makes_voxels); count != 1) {
    refuse("its output depends on ", count, " voxelize nodes, not on one");
  }
  const JsonValue& source = *std::ranges::find_if(nodes, makes_voxels);
  source_name_ = source["name"].text();
  grid_ = model::grid_of(source, kDims);

  std::map<std::string, std::size_t> numbers;
  const auto number_of = [&](const std::string& name) {
    return numbers.try_emplace(name, numbers.size()).first->second;
  };
  output_ = number_of(value);
  source_ = number_of(source_name_);
  for (const JsonValue& node : nodes) {
    const Footprint footprint = model::footprint_of(node);
    Reach reach;
    if (footprint == Footprint::interpolation) {
      reach = across_grids(grid_, model::grid_of(node, kDims));
    } else if (footprint != Footprint::in_place && footprint != Footprint::own_voxel) {
      reach = across_kernel(node, footprint);
    }
    for (const std::string& input : node.texts("inputs")) {
      links_.push_back(
          {number_of(node["name"].text()), number_of(input), std::exchange(reach, {})});
    }
  }
}

Box ReceptiveField::around(const Box& core) const {
  if (core.empty()) return core;
  std::vector<Box> needed(links_.size() + 1);
  needed[output_] = needed[source_] = core;
  for (const auto& [reader, input, reach] : links_) {
    Box box = needed[reader];
    for (int axis = 0; reach && axis < kDims; ++axis) box.axes[axis] = reach(axis, box.axes[axis]);
    needed[input].include(box);
  }
  return needed[source_];
}

}  // namespace voxlace::tiling
