// From points to voxels, and back.

#include "model/array_operators.h"
#include "model/far_points.h"
#include "voxlace/voxel_features.h"

namespace voxlace::model {
namespace {

/// The slot with each point's row in input 0, for the points of input 1, or as that lists them.
Slot voxel_of_point(Builder& builder, Node& node) {
  const Slot cells = node.input(0, {PortKind::sparse}).cells.slot;
  if (node.inputs[1].kind == PortKind::integers) return node.list(builder, 1);
  const Slot points = builder.close(node.input(1, {PortKind::points}));
  const auto found = builder.voxel_of_point.find({points, cells});
  if (found == builder.voxel_of_point.end()) {
    node.json.refuse(
        "needs features on the voxels that these points made, but has other cells, at "
        "stride ",
        node.inputs[0].cells.stride);
  }
  return found->second;
}

/// Reads the voxels around each point, on a grid that the node gives.
Value interpolate(Builder& builder, Node& node) {
  const Cells cells = node.cells(0);
  const Slot points = builder.close(node.input(1, {PortKind::points}));
  const VoxelGrid grid = grid_of(node.json, cells.dims());
  const auto interpolation =
      node.choice<Interpolation>("interpolation", kInterpolations, Interpolation::linear);
  const Slot feats = builder.close(node.inputs[0]);
  const Slot result =
      builder.emit(StepKind::layer, {points, cells.slot, feats}, [=](const Frame& frame) {
        return devoxelize(frame.ctx, frame.get<Points>(points),
                          {frame.get<CoordinateSet>(cells.slot), frame.get<Array>(feats)}, grid,
                          interpolation, frame.get<CoordinateSet>(cells.slot).stride());
      });
  return {PortKind::array, node.inputs[0].channels, {}, result, /*per_point=*/true};
}

/// Makes the points that `grid` cannot hold NaN, and says whether there were any.
bool drop_far_points(const Context& ctx, Points& points, const VoxelGrid& grid) {
  const DType dtype = points.positions.dtype();
  const Array& active = points.active_rows;
  if (dtype != DType::float32 && dtype != DType::float64) return false;
  if (active.defined() && (active.dtype() != DType::int32 || active.size() != 1)) return false;
  FarPoints counts;
  const Array near =
      without_far_points({to_host(ctx, points.positions), {}, to_host(ctx, active)}, grid, counts);
  if (counts.far == 0) return false;
  counts.check_are_strays();
  points.positions = to_device(ctx, near);
  return true;
}

Value compile_points(Builder& builder, Node& node) {
  const bool is_tensor = node.inputs[0].kind == PortKind::tensor || node.json.has("dims");
  if (is_tensor) {
    const std::int64_t dims = node.json["dims"].integer(kMinDims, kMaxDims);
    node.inputs[0] = {
        PortKind::array, dims, {}, float_rows(builder, node, dims, /*as_features=*/false)};
  }
  Value& given = node.input(0, {PortKind::points, PortKind::array});
  if (given.channels < kMinDims || given.channels > kMaxDims) {
    node.json.refuse("needs points of ", kMinDims, " to ", kMaxDims, " dimensions, not ",
                     given.channels);
  }
  const bool is_array = given.kind == PortKind::array;
  const Slot positions = builder.close(given);
  const Slot batch_indices = node.inputs.size() > 1 ? node.list(builder, 1) : kNoSlot;
  const Slot active_rows = node.inputs.size() > 2 ? node.list(builder, 2) : kNoSlot;
  const Slot result = builder.emit(
      StepKind::cells, {positions, batch_indices, active_rows}, [=](const Frame& frame) {
        Points points =
            is_array ? Points{frame.get<Array>(positions)} : frame.get<Points>(positions);
        if (is_array && !is_tensor) {
          points.positions = packed(frame.ctx, points.positions, accumulator_of(frame.dtype));
        }
        if (batch_indices != kNoSlot) points.batch_indices = frame.get<Array>(batch_indices);
        if (active_rows != kNoSlot) points.active_rows = frame.get<Array>(active_rows);
        return points;
      });
  builder.program.steps.back().is_replayable = !is_array && active_rows == kNoSlot;
  return {PortKind::points, given.channels, {}, result};
}

Value compile_voxelize(Builder& builder, Node& node) {
  const Slot points = builder.close(node.input(0, {PortKind::points}));
  const int dims = static_cast<int>(node.inputs[0].channels);
  const VoxelGrid grid = grid_of(node.json, dims);
  const VoxelizeOptions options{node.choice<Reduction>("reduction", kReductions, Reduction::mean),
                                read_axes(node.json, "stride", dims, 1, 1)};
  std::vector<VoxelFeature> features;
  for (const std::string& name : node.json.texts("features")) {
    features.push_back(node.checked([&] { return voxel_feature_named(name); }));
  }
  if (!features.empty() && (node.json.has("reduction") || node.json.has("stride"))) {
    node.json.refuse("cannot have a reduction or stride beside features");
  }
  const bool is_given = node.inputs.size() > 1;
  const Slot given = is_given ? builder.close(node.input(1, {PortKind::array})) : kNoSlot;
  if (features.empty() && !is_given)
    node.json.refuse("has 0 channels: it needs features or a second input");
  std::int64_t channels = channels_of(features, dims);
  if (is_given) channels = node.inputs[1].channels == 0 ? 0 : channels + node.inputs[1].channels;

  const Slot feats = builder.new_slot();
  const Slot cells = builder.new_slot();
  const Slot inverse = builder.new_slot();
  const auto make_voxels = [=](Frame& frame) {
    const VoxelizeOptions padded{options.reduction, options.stride, frame.capacity(cells)};
    const Voxels voxels =
        features.empty()
            ? voxelize(frame.ctx, frame.get<Points>(points), frame.array(given), grid, padded)
            : voxel_features(frame.ctx, frame.get<Points>(points), grid, features,
                             frame.array(given), padded.capacity);
    frame.slots[feats] = packed(frame.ctx, voxels.tensor.feats(), frame.dtype);
    frame.slots[cells] = voxels.tensor.set();
    frame.slots[inverse] = voxels.inverse;
  };
  // Looking for far points beforehand would cost every run a pass, and on a GPU a wait.
  const auto run = [=](Frame& frame) {
    try {
      make_voxels(frame);
    } catch (const ValueError&) {
      auto& cloud = std::get<Points>(frame.slots[points]);
      if (frame.capacities != nullptr || !drop_far_points(frame.ctx, cloud, grid)) throw;
      make_voxels(frame);
    }
  };
  builder.program.steps.push_back({StepKind::cells, {points, given}, {feats, cells, inverse}, run});
  builder.program.steps.back().is_replayable = true;
  builder.voxel_of_point[{points, cells}] = inverse;
  builder.program.levels.push_back(
      {points, cells, cells, Axes(1).spelled_out(dims, "model", "stride")});
  builder.program.info.voxel_size = grid.voxel_size;
  return {PortKind::sparse, channels, {cells, options.stride}, feats};
}

Value compile_devoxelize(Builder& builder, Node& node) {
  if (node.json.has("voxel_size") || node.json.has("origin") || node.json.has("interpolation")) {
    return interpolate(builder, node);
  }
  const Slot rows = voxel_of_point(builder, node);
  const Slot feats = builder.close(node.inputs[0]);
  const Slot result = builder.emit(StepKind::layer, {rows, feats}, [=](const Frame& frame) {
    const auto& values = frame.get<Array>(feats);
    return gather_rows(frame.ctx, {frame.get<Array>(rows), values.rows()}, values);
  });
  return {PortKind::array, node.inputs[0].channels, {}, result, /*per_point=*/true};
}

Value compile_voxel_fractions(Builder& builder, Node& node) {
  const Slot points = builder.close(node.input(0, {PortKind::points}));
  const VoxelGrid grid = grid_of(node.json, static_cast<int>(node.inputs[0].channels));
  const Slot result = builder.emit(StepKind::layer, {points}, [=](const Frame& frame) {
    return voxel_fractions(frame.ctx, frame.get<Points>(points), grid);
  });
  return {PortKind::tensor, 0, {}, result};
}

Value compile_point_rows(Builder& builder, Node& node) {
  return {PortKind::integers, 0, {}, voxel_of_point(builder, node), /*per_point=*/true};
}

Value compile_argmax(Builder& builder, Node& node) {
  const Slot rows = node.inputs.size() > 1 ? voxel_of_point(builder, node) : kNoSlot;
  const Slot scores = builder.close(node.features(0));
  const std::int64_t channels = node.inputs[0].channels;
  const auto classes = std::ssize(builder.program.info.classes);
  if (classes > 0 && classes != channels) {
    node.json.refuse("has ", channels, " channels, but the graph names ", classes, " classes");
  }
  const Slot labels = builder.emit(StepKind::layer, {scores, rows}, [=](const Frame& frame) {
    return argmax_channels(frame.ctx, frame.get<Array>(scores), frame.array(rows));
  });
  return {PortKind::labels, channels, {}, labels, rows != kNoSlot || node.inputs[0].per_point};
}

Footprint footprint_of_devoxelize(const io::JsonValue& node) {
  return node.has("voxel_size") ? Footprint::interpolation : Footprint::own_voxel;
}

}  // namespace

VoxelGrid grid_of(const io::JsonValue& node, int dims) {
  VoxelGrid grid{per_axis<double>(node["voxel_size"], dims, [](const io::JsonValue& item) {
    if (item.number() < 1e-30 || item.number() > 1e30) {
      item.refuse("must be a positive float32, but is ", item.number());
    }
    return item.number();
  })};
  grid.origin = grid.origin.spelled_out(dims, "model", "origin");
  if (node.has("origin")) {
    grid.origin = per_axis<double>(node["origin"], dims, std::mem_fn(&io::JsonValue::number));
  }
  return grid;
}

std::vector<Operator> point_operators() {
  using enum Footprint;
  return {
      {"points", compile_points, 1, 3, {"dims"}},
      {"voxelize",
       compile_voxelize,
       1,
       2,
       {"voxel_size", "origin", "features", "reduction", "stride"},
       in_place},
      {"devoxelize",
       compile_devoxelize,
       2,
       2,
       {"voxel_size", "origin", "interpolation"},
       footprint_of_devoxelize},
      {"voxel_fractions", compile_voxel_fractions, 1, 1, {"voxel_size", "origin"}},
      {"point_rows", compile_point_rows, 2, 2},
      {"argmax", compile_argmax, 1, 2, {}, own_voxel},
  };
}

}  // namespace voxlace::model
