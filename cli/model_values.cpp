#include "model_values.h"

#include <algorithm>

namespace voxlace::cli {

ModelValues values_of(const Model& model, const Context& ctx, io::NamedArrays arrays) {
  const auto take_if_there = [&](const std::string& name) {
    const auto entry = arrays.extract(name);
    return entry ? to_device(ctx, entry.mapped()) : Array();
  };
  const auto take = [&](const std::string& name) {
    if (!arrays.contains(name)) {
      fail<ValueError>("model", "it needs the array \"", name, "\", which the file lacks");
    }
    return take_if_there(name);
  };

  ModelValues inputs;
  const std::vector<Port>& ports = model.info().inputs;
  for (const Port& port : ports) {
    const std::string& name = port.name;
    if (port.kind == PortKind::points) {
      const std::string batches = name + "_batch_indices";
      const bool is_input = std::ranges::count(ports, batches, &Port::name) > 0;
      inputs.emplace(name, Points{take(name), is_input ? Array() : take_if_there(batches)});
    } else if (port.kind == PortKind::sparse) {
      // An export may leave the parts of its one tensor, "input", without a prefix.
      const std::string prefix = name == "input" && arrays.contains("coords") ? "" : name + '_';
      const Array coords = take(prefix + "coords");
      const Array feats = take(prefix + "features");
      inputs.emplace(
          name, SparseTensor(ctx, coords, feats, {port.stride, take_if_there(prefix + "active")}));
    } else {
      inputs.emplace(name, take(name));
    }
  }
  if (!arrays.empty()) {
    fail<ValueError>("model", "it has no input for the array \"", arrays.begin()->first, '"');
  }
  return inputs;
}

io::NamedArrays arrays_of(const Context& ctx, const ModelValues& outputs) {
  io::NamedArrays arrays;
  for (const auto& [name, value] : outputs) {
    if (const auto* const tensor = std::get_if<SparseTensor>(&value)) {
      arrays[name + ".coords"] = to_host(ctx, tensor->coords());
      arrays[name + ".features"] = to_host(ctx, tensor->feats());
      arrays[name + ".active"] = to_host(ctx, tensor->set().active_rows(ctx));
    } else {
      arrays[name] = to_host(ctx, std::get<Array>(value));
    }
  }
  return arrays;
}

}  // namespace voxlace::cli
