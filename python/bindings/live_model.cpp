#include "voxlace/live_model.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "arguments.h"
#include "arrays.h"
#include "model.h"

namespace voxlace::python {
namespace {

using NamedObjects = std::map<std::string, nb::any>;

io::NamedArrays to_arrays(const NamedObjects& objects) {
  io::NamedArrays arrays;
  for (const auto& [name, array] : objects) arrays[name] = to_array(array, name);
  return arrays;
}

/// A model, and where the arrays lay of which its lent weights are views.
struct BoundModel {
  LiveModel model;
  std::vector<Array> layouts;
};

/// A run's tape, and the arrays in which its weights lie.
struct Saved {
  LiveModel::Tape tape;
  std::vector<Array> lenders;
};

BoundModel make(std::string_view graph, const NamedObjects& weights, const NamedObjects& lent,
                const nb::list& lenders, nb::handle dtype) {
  std::vector<Array> layouts;
  for (const nb::handle lender : lenders) {
    const Array array = to_array(lender, "weight");
    layouts.emplace_back(array.address(), array.dtype(), array.shape(), array.device(), nullptr,
                         array.strides());
  }
  return {LiveModel(graph, to_arrays(weights), to_arrays(lent), to_float_dtype(dtype, "dtype")),
          std::move(layouts)};
}

bool is_same_view(const Array& a, const Array& b) {
  return a.address() == b.address() && a.dtype() == b.dtype() && a.device() == b.device() &&
         a.shape() == b.shape() && a.strides() == b.strides();
}

/// An array that nothing else refers to. On a GPU it must be the framework's own.
nb::any result_of(const Place& place, const Array& array) {
  if (array.device().is_cuda()) return place.copy_to_python(array);
  const bool is_own = array.owner().use_count() == 1 && array.is_packed();
  return place.to_python(is_own ? array : copy_of(Context(), array));
}

/// None, and nothing runs, if one of `lenders` has moved.
std::optional<nb::list> run(const BoundModel& self, const Place& place, const nb::list& lenders,
                            const nb::list& given, const std::optional<CoordinateManager>& manager,
                            Saved* saved) {
  std::vector<Array> held;
  held.reserve(self.layouts.size());
  for (const Array& layout : self.layouts) {
    held.push_back(to_array(lenders[held.size()], "weight"));
    if (!is_same_view(held.back(), layout)) return std::nullopt;
  }
  std::vector<LiveModel::Value> inputs;
  for (const nb::handle value : given) {
    if (nb::isinstance<CoordinateSet>(value)) {
      inputs.emplace_back(nb::cast<CoordinateSet>(value));
    } else {
      inputs.emplace_back(to_array(value, "input"));
    }
  }
  const std::vector<LiveModel::Value> outputs = place.run([&](const Context& ctx) {
    return self.model.run(for_a_model(ctx), inputs, manager,
                          saved != nullptr ? &saved->tape : nullptr);
  });
  if (saved != nullptr) saved->lenders = std::move(held);
  nb::list results;
  for (const LiveModel::Value& value : outputs) {
    if (const auto* const set = std::get_if<CoordinateSet>(&value)) {
      results.append(nb::cast(*set, nb::rv_policy::copy));
    } else {
      results.append(result_of(place, std::get<Array>(value)));
    }
  }
  return results;
}

/// None stands for a gradient that was not asked for. `saved` is used up, unless it is to be kept.
nb::list backward(const BoundModel& self, const Place& place, Saved& saved, const nb::list& given,
                  bool keep) {
  std::vector<Array> grads;
  for (const nb::handle grad : given) grads.push_back(to_optional_array(grad, "grad"));
  Saved own = keep ? saved : std::exchange(saved, {});
  const std::vector<Array> found = place.run(
      [&](const Context& ctx) { return self.model.backward(ctx, std::move(own.tape), grads); });
  nb::list results;
  for (const Array& grad : found)
    results.append(grad.defined() ? nb::object(place.to_python(grad)) : nb::none());
  return results;
}

void bind(nb::module_& module) {
  nb::class_<Saved>(module, "Saved").def(nb::init<>());
  nb::class_<BoundModel>(module, "LiveModel")
      .def_static("make", make, "graph"_a, "weights"_a, "lent"_a, "lenders"_a, "dtype"_a)
      .def("run", run, "place"_a, "lenders"_a, "inputs"_a, "manager"_a.none(), "saved"_a.none())
      .def("backward", backward, "place"_a, "saved"_a, "grads"_a, "keep"_a);
}

const Subject subject(bind);

}  // namespace
}  // namespace voxlace::python
