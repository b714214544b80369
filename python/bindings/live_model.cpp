#include "voxlace/live_model.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "arguments.h"
#include "arrays.h"

namespace voxlace::python {
namespace {

using NamedObjects = std::map<std::string, nb::any>;

io::NamedArrays to_arrays(const NamedObjects& objects) {
  io::NamedArrays arrays;
  for (const auto& [name, array] : objects) arrays[name] = to_array(array, name);
  return arrays;
}

/// Python must see to it that the `lent` arrays are in place whenever the model runs.
LiveModel make(std::string_view graph, const NamedObjects& weights, const NamedObjects& lent,
               nb::handle dtype) {
  return {graph, to_arrays(weights), to_arrays(lent), to_float_dtype(dtype, "dtype")};
}

nb::list run(const LiveModel& self, const Place& place, const nb::list& given,
             const std::optional<CoordinateManager>& manager, LiveModel::Tape* tape) {
  std::vector<LiveModel::Value> inputs;
  for (const nb::handle value : given) {
    if (nb::isinstance<CoordinateSet>(value)) {
      inputs.emplace_back(nb::cast<CoordinateSet>(value));
    } else {
      inputs.emplace_back(to_array(value, "input"));
    }
  }
  const std::vector<LiveModel::Value> outputs =
      place.run([&](const Context& ctx) { return self.run(ctx, inputs, manager, tape); });
  nb::list results;
  for (const LiveModel::Value& value : outputs) {
    if (const auto* const set = std::get_if<CoordinateSet>(&value)) {
      results.append(nb::cast(*set, nb::rv_policy::copy));
    } else {
      results.append(place.own_to_python(std::get<Array>(value)));
    }
  }
  return results;
}

/// None stands for a gradient that was not asked for. `tape` is used up, unless it is to be kept.
nb::list backward(const LiveModel& self, const Place& place, LiveModel::Tape& tape,
                  const nb::list& given, bool keep) {
  std::vector<Array> grads;
  for (const nb::handle grad : given) grads.push_back(to_optional_array(grad, "grad"));
  LiveModel::Tape own = keep ? tape : std::exchange(tape, {});
  const std::vector<Array> found =
      place.run([&](const Context& ctx) { return self.backward(ctx, std::move(own), grads); });
  nb::list results;
  for (const Array& grad : found)
    results.append(grad.defined() ? nb::object(place.to_python(grad)) : nb::none());
  return results;
}

void bind(nb::module_& module) {
  nb::class_<LiveModel::Tape>(module, "Tape").def(nb::init<>());
  nb::class_<LiveModel>(module, "LiveModel")
      .def_static("make", make, "graph"_a, "weights"_a, "lent"_a, "dtype"_a)
      .def("run", run, "place"_a, "inputs"_a, "manager"_a.none(), "tape"_a.none())
      .def("backward", backward, "place"_a, "tape"_a, "grads"_a, "keep"_a);
}

const Subject subject(bind);

}  // namespace
}  // namespace voxlace::python
