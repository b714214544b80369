#include "tiling/tiled_model.h"

#include <nlohmann/json.hpp>
#include <set>

#include "core/memory.h"
#include "model/clouds.h"

namespace voxlace {
namespace {

using nlohmann::json;

const Port& checked_output(const Model& model) {
  model::check_maps_points_to_points(model);
  return *point_output(model);
}

Model with_graph(const Model& model, const json& graph) {
  return Model::from_graph(graph.dump(), model.weights(), {model.dtype()});
}

Model front_of(const Model& model, const std::string& source) {
  json graph = json::parse(model.graph());
  graph["outputs"] = json::array({{{"name", source}, {"value", source}}});
  return with_graph(model, graph);
}

/// Takes the `voxels` as an input. A point then no longer made its voxel, so it looks that up.
Model back_of(const Model& model, const Port& voxels, const VoxelGrid& grid) {
  const auto list = [](const auto& axes) { return std::vector(axes.begin(), axes.end()); };
  json graph = json::parse(model.graph());
  graph["inputs"].push_back({{"name", voxels.name},
                             {"kind", "sparse"},
                             {"dims", voxels.dims},
                             {"channels", voxels.channels},
                             {"stride", list(voxels.stride)}});
  graph["outputs"] =
      json::array({graph["outputs"][point_output(model) - model.info().outputs.data()]});

  std::set<json> names;
  for (const char* const part : {"inputs", "nodes"}) {
    for (const json& value : graph[part]) names.insert(value["name"]);
  }
  const auto new_name = [&](std::string name) {
    while (!names.insert(name).second) name += '_';
    return name;
  };
  json nodes = json::array();
  for (json node : graph["nodes"]) {
    if (node["name"] == voxels.name) continue;
    const bool is_argmax = node["op"] == "argmax" && node["inputs"].size() == 2;
    if (is_argmax || (node["op"] == "devoxelize" && !node.contains("voxel_size"))) {
      const json name = is_argmax ? json(new_name(node["name"])) : node["name"];
      nodes.push_back({{"name", name},
                       {"op", "devoxelize"},
                       {"inputs", node["inputs"]},
                       {"voxel_size", list(grid.voxel_size)},
                       {"origin", list(grid.origin)},
                       {"interpolation", "containing"}});
      if (!is_argmax) continue;
      node["inputs"] = json::array({name});
    }
    nodes.push_back(node);
  }
  graph["nodes"] = nodes;
  return with_graph(model, graph);
}

/// Tiles differ in size, and a pool would keep blocks for all of them. The host's default keeps a
/// bounded amount.
Context frugal(const Context& ctx) {
  if (ctx.device().is_cuda() || ctx.is_reference()) return ctx;
  return Context(ctx.device(), nullptr, default_host_allocator());
}

/// On the host, in a type that NumPy has and that holds every value.
Array portable_copy(const Context& ctx, const Array& array) {
  const DType dtype = array.dtype();
  return packed(Context(), to_host(ctx, array), is_float(dtype) ? accumulator_of(dtype) : dtype);
}

}  // namespace

TiledModel::Parts::Parts(const Model& model)
    : whole(model),
      field(model, checked_output(model)),
      front(front_of(model, field.source())),
      back(back_of(model, front.info().outputs[0], field.grid())) {}

Tile TiledModel::Parts::voxelize(const Context& ctx, const std::vector<Array>& points) const {
  const ModelValues outputs = front.run(frugal(ctx), model::named_inputs(whole, points));
  const auto& voxels = std::get<SparseTensor>(outputs.begin()->second);
  return {{}, to_host(ctx, voxels.coords()), portable_copy(ctx, voxels.feats())};
}

TiledModel::TiledModel(const Model& model) : parts_(std::make_shared<Parts>(model)) {}

Array TiledModel::run(const Context& ctx, const Tile& tile) const {
  const Port& voxels = parts_->back.info().inputs.back();
  ModelValues inputs = model::named_inputs(parts_->whole, tile.points);
  inputs.emplace(voxels.name, SparseTensor(ctx, to_device(ctx, tile.cells),
                                           to_device(ctx, tile.feats), {voxels.stride}));
  const ModelValues outputs = parts_->back.run(frugal(ctx), inputs);
  return portable_copy(ctx, std::get<Array>(outputs.begin()->second));
}

}  // namespace voxlace
