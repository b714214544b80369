#include <algorithm>
#include <set>

#include "io/text.h"
#include "model/array_operators.h"
#include "model/backward.h"
#include "voxlace/size_limits.h"

namespace voxlace::model {
namespace {

using io::in_quotes;
using io::JsonValue;

void check_keys(const JsonValue& object, std::initializer_list<std::string_view> known,
                std::span<const std::string_view> also_known = {}) {
  for (const auto& [key, value] : object.members()) {
    if (std::ranges::count(known, key) + std::ranges::count(also_known, key) == 0) {
      object.refuse("has the unknown attribute ", in_quotes(key));
    }
  }
}

std::vector<JsonValue> limited_list(const JsonValue& list) {
  std::vector<JsonValue> items = list.items();
  if (std::ssize(items) > kMaxGraphNodes) {
    list.refuse("has ", items.size(), " items, beyond kMaxGraphNodes, ", kMaxGraphNodes);
  }
  return items;
}

Port parse_input(const JsonValue& json) {
  Port port{.name = json["name"].text()};
  const std::string kind = json["kind"].text();
  if (kind == name_of(PortKind::points)) {
    port.kind = PortKind::points;
    check_keys(json, {"name", "kind", "dims"});
  } else if (kind == name_of(PortKind::sparse)) {
    port.kind = PortKind::sparse;
    check_keys(json, {"name", "kind", "dims", "channels", "stride", "imposes_stride"});
  } else if (kind == name_of(PortKind::array)) {
    check_keys(json, {"name", "kind", "channels", "fields"});
  } else if (kind == name_of(PortKind::integers)) {
    port.kind = PortKind::integers;
    check_keys(json, {"name", "kind", "channels"});
  } else if (kind == name_of(PortKind::tensor)) {
    port.kind = PortKind::tensor;
    check_keys(json, {"name", "kind", "dtype", "shape"});
    port.dtype = dtype_in(json);
    for (const JsonValue& extent : json["shape"].items()) {
      if (port.shape.size() == kMaxRank) json.refuse("has more axes than kMaxRank, ", kMaxRank);
      port.shape.push_back(extent.is_null() ? -1 : extent.integer(0, kMaxRows));
    }
  } else {
    json.refuse("has the kind ", in_quotes(kind),
                ", not one of points, sparse, array, integers, tensor");
  }
  if (json.has("channels")) port.channels = json["channels"].integer(1, kMaxChannels);
  if (port.kind == PortKind::points || port.kind == PortKind::sparse) {
    port.dims = static_cast<int>(json["dims"].integer(kMinDims, kMaxDims));
  }
  if (port.kind == PortKind::sparse) port.stride = read_axes(json, "stride", port.dims, 1, 1);
  port.fields = json.texts("fields");
  port.per_point = !port.fields.empty();
  if (port.per_point && std::ssize(port.fields) != port.channels) {
    json.refuse("names ", port.fields.size(), " fields for ", port.channels, " channels");
  }
  return port;
}

/// What messages call a node.
std::string origin_of(const JsonValue& node, const ModelFile& file) {
  constexpr std::size_t kLongestSource = 400;
  const std::string name = node["name"].text();
  if (const auto found = file.origins.find(name); found != file.origins.end()) return found->second;
  std::string origin = "node " + in_quotes(name);
  if (!node.has("source")) return origin;
  return origin + " (" + io::printable(node["source"].text().substr(0, kLongestSource)) + ')';
}

bool counts_rows(const JsonValue& node) {
  return node["op"].text() == "size" && node["axis"].integer(0, kMaxRank - 1) == 0;
}

class Compiler {
 public:
  Compiler(const JsonValue& graph, const ModelFile& file) : weights_(file.weights) {
    builder_.is_live = file.is_live;
    constexpr std::string_view kOfLiveModels[] = {"backward"};
    check_keys(graph, {"inputs", "nodes", "outputs", "classes"},
               std::span(kOfLiveModels).first(file.is_live ? 1 : 0));
    const std::vector<JsonValue> nodes = limited_list(graph["nodes"]);
    const std::vector<JsonValue> outputs = limited_list(graph["outputs"]);
    if (outputs.empty()) graph.refuse("has no output");
    for (const JsonValue& node : nodes) {
      auto& readers = counts_rows(node.called(origin_of(node, file))) ? row_counts_ : uses_;
      for (const std::string& name : node.texts("inputs")) ++readers[name];
    }
    for (const JsonValue& output : outputs) ++uses_[output["value"].text()];

    info().classes = graph.texts("classes");
    for (const auto& [name, array] : weights_) info().parameters += array.size();
    for (const JsonValue& input : limited_list(graph["inputs"])) add_input(input);
    for (const JsonValue& node : nodes) {
      const std::string origin = origin_of(node, file);
      add_node(node.called(origin), origin);
    }
    for (const JsonValue& output : outputs) add_output(output);
    if (graph.has("backward")) differentiate(graph["backward"]);
  }

  Program finish() && {
    schedule(builder_.program);
    return std::move(builder_.program);
  }

 private:
  ModelInfo& info() { return builder_.program.info; }

  void define(const JsonValue& json, Value value) {
    const std::string name = json["name"].text();
    if (value.channels > kMaxChannels) {
      json.refuse("has ", value.channels, " channels, not from 1 to kMaxChannels, ", kMaxChannels);
    }
    if (value.kind == PortKind::tensor) builder_.program.has_tensors = true;
    // Only its one reader may add to an open step.
    const int readers = uses_[name] + (value.kind == PortKind::sparse ? 0 : row_counts_[name]);
    const bool is_needed = std::holds_alternative<OpenTrainingNorm>(value.data);
    if (readers > 1 || (is_needed && uses_[name] == 0)) builder_.close(value);
    if (!values_.emplace(name, value).second) json.refuse("repeats the name ", in_quotes(name));
  }

  Value value_named(const std::string& name, const JsonValue& reader) const {
    const auto found = values_.find(name);
    if (found == values_.end()) {
      reader.refuse("reads ", in_quotes(name), ", which is neither an input nor an earlier node");
    }
    return found->second;
  }

  void add_input(const JsonValue& json) {
    const Port& port = info().inputs.emplace_back(parse_input(json));
    if (builder_.is_live && port.kind == PortKind::sparse) {
      const Cells cells{builder_.new_slot(), port.stride};
      builder_.program.inputs.push_back({.cells = cells.slot});
      return define(json, builder_.target(cells));
    }
    const Binding binding{builder_.new_slot(),
                          port.kind == PortKind::sparse ? builder_.new_slot() : kNoSlot,
                          json.has("imposes_stride") && json["imposes_stride"].boolean()};
    builder_.program.inputs.push_back(binding);
    define(json, {port.kind,
                  port.kind == PortKind::points ? port.dims : port.channels,
                  {binding.cells, port.stride},
                  binding.data,
                  port.per_point});
  }

  void add_node(const JsonValue& json, const std::string& origin) {
    const Operator& op = operator_of(json);
    check_keys(json, {"name", "op", "inputs", "source"}, op.attributes);
    Node node{json, {}, weights_};
    for (const std::string& name : json.texts("inputs"))
      node.inputs.push_back(value_named(name, json));
    if (node.inputs.size() < op.fewest_inputs || node.inputs.size() > op.most_inputs) {
      json.refuse("has ", node.inputs.size(), " inputs, but ", op.name, " takes from ",
                  op.fewest_inputs, " to ", op.most_inputs);
    }
    std::vector<Step>& steps = builder_.program.steps;
    const std::size_t first_step = steps.size();
    const bool reads_a_tensor = std::ranges::count(node.inputs, PortKind::tensor, &Value::kind) > 0;
    Value value = op.compile(builder_, node);
    // The errors of other nodes speak of the inputs, which is all that a caller knows.
    const bool is_named = json.has("source") || reads_a_tensor || value.kind == PortKind::tensor;
    value.origin = is_named ? origin : "";
    for (Step& step : std::span(steps).subspan(first_step)) {
      if (step.origin.empty()) step.origin = value.origin;
    }
    define(json, value);
    ++info().operators[std::string(op.name)];
  }

  void add_output(const JsonValue& json) {
    check_keys(json, {"name", "value"});
    const std::string name = json["name"].text();
    Value value = value_named(json["value"].text(), json);
    if (value.kind == PortKind::points) json.refuse("cannot be points");
    if (!output_names_.insert(name).second) json.refuse("repeats the name ", in_quotes(name));
    info().outputs.push_back({name, value.kind, value.channels, value.cells.dims(),
                              value.cells.stride, value.per_point});
    const bool is_set = builder_.is_live && value.kind == PortKind::sparse;
    builder_.program.outputs.push_back(
        {is_set ? kNoSlot : builder_.close(value), value.cells.slot});
  }

  /// `results` names outputs, and `sources` inputs and lent arrays.
  void differentiate(const JsonValue& json) {
    check_keys(json, {"results", "sources"});
    const Program& program = builder_.program;
    const auto slot_of = [&](const auto& ports, const auto& bindings, const std::string& name) {
      const auto port = std::ranges::find(ports, name, &Port::name);
      const Slot slot = port == ports.end() ? kNoSlot : bindings[port - ports.begin()].data;
      if (slot == kNoSlot) json.refuse("cannot differentiate ", in_quotes(name));
      return slot;
    };
    std::vector<Slot> results;
    for (const std::string& name : json.texts("results")) {
      results.push_back(slot_of(info().outputs, program.outputs, name));
    }
    std::vector<std::variant<Slot, Array>> sources;
    for (const std::string& name : json.texts("sources")) {
      if (const auto lent = weights_.find(name); lent != weights_.end() && is_lent(lent->second)) {
        sources.emplace_back(lent->second);
      } else {
        sources.emplace_back(slot_of(info().inputs, program.inputs, name));
      }
    }
    add_backward(builder_, results, sources);
  }

  const io::NamedArrays& weights_;
  Builder builder_;
  std::map<std::string, int> uses_;
  /// The readers that need no features of a sparse tensor, which `uses_` leaves out.
  std::map<std::string, int> row_counts_;
  std::map<std::string, Value> values_;
  std::set<std::string> output_names_;
};

}  // namespace

Program compile(const ModelFile& file, std::string_view where) {
  return Compiler(JsonValue::parse(file.graph, where, "graph"), file).finish();
}

}  // namespace voxlace::model
