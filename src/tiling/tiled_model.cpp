#include "tiling/tiled_model.h"

#include <nlohmann/json.hpp>
#include <set>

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

/// A name that nothing in the graph has, for the points' rows among the voxels.
std::string name_for_rows(const json& graph) {
  std::set<json> taken;
  for (const char* const part : {"inputs", "nodes"}) {
    for (const json& value : graph[part]) taken.insert(value["name"]);
  }
  std::string name = "rows";
  while (taken.contains(name)) name += '_';
  return name;
}

Model front_of(const Model& model, const std::string& source) {
  json graph = json::parse(model.graph());
  const std::string rows = name_for_rows(graph);
  const std::string& points = model::points_input(model).name;
  graph["nodes"].push_back(
      {{"name", rows}, {"op", "point_rows"}, {"inputs", json::array({source, points})}});
  graph["outputs"] =
      json::array({{{"name", "voxels"}, {"value", source}}, {{"name", "rows"}, {"value", rows}}});
  return with_graph(model, graph);
}

/// What the output needs of the graph, once the node `source` and the points' rows are inputs.
Model back_of(const Model& model, const std::string& source, const Port& voxels) {
  json graph = json::parse(model.graph());
  const std::string rows = name_for_rows(graph);
  const json output = graph["outputs"][point_output(model) - model.info().outputs.data()];

  std::set<json> read{output["value"]};
  std::vector<json> nodes;
  for (auto node = graph["nodes"].rbegin(); node != graph["nodes"].rend(); ++node) {
    if (!read.contains(node->at("name")) || node->at("name") == source) continue;
    json& inputs = node->at("inputs");
    const bool reads_own_voxel = node->at("op") == "argmax" ||
                                 (node->at("op") == "devoxelize" && !node->contains("voxel_size"));
    if (reads_own_voxel && inputs.size() == 2) inputs[1] = rows;
    for (const json& input : inputs) read.insert(input);
    nodes.push_back(*node);
  }
  std::ranges::reverse(nodes);

  json inputs = json::array({{{"name", source},
                              {"kind", "sparse"},
                              {"dims", voxels.dims},
                              {"channels", voxels.channels},
                              {"stride", std::vector(voxels.stride.begin(), voxels.stride.end())}},
                             {{"name", rows}, {"kind", "integers"}}});
  for (const json& input : graph["inputs"]) {
    if (read.contains(input["name"])) inputs.push_back(input);
  }
  graph["inputs"] = inputs;
  graph["nodes"] = nodes;
  graph["outputs"] = json::array({output});
  return with_graph(model, graph);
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
      back(back_of(model, field.source(), front.info().outputs[0])) {
  const std::vector<Port>& ports = whole.info().inputs;
  for (std::size_t i = 0; i < ports.size(); ++i) {
    if (std::ranges::count(back.info().inputs, ports[i].name, &Port::name) > 0) reread.push_back(i);
  }
}

Tile TiledModel::Parts::voxelize(const Context& ctx, const std::vector<Array>& points) const {
  const ModelValues outputs = front.run(memory.lend_to(ctx), model::named_inputs(whole, points));
  const auto& voxels = std::get<SparseTensor>(outputs.at("voxels"));
  return {to_host(ctx, voxels.coords()), portable_copy(ctx, voxels.feats()),
          to_host(ctx, std::get<Array>(outputs.at("rows")))};
}

TiledModel::TiledModel(const Model& model) : parts_(std::make_shared<Parts>(model)) {}

Array TiledModel::run(const Context& ctx, const Tile& tile) const {
  std::vector<Array> arrays{tile.feats, tile.rows};
  arrays.insert(arrays.end(), tile.points.begin(), tile.points.end());
  ModelValues inputs = model::named_inputs(parts_->back, arrays);
  const Port& voxels = parts_->back.info().inputs[0];
  inputs[voxels.name] =
      SparseTensor(ctx, to_device(ctx, tile.cells), to_device(ctx, tile.feats), {voxels.stride});
  const ModelValues outputs = parts_->back.run(parts_->memory.lend_to(ctx), inputs);
  return portable_copy(ctx, std::get<Array>(outputs.begin()->second));
}

}  // namespace voxlace
