#include "voxlace/model.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "arguments.h"
#include "arrays.h"
#include "model.h"
#include "voxlace/voxel_features.h"

namespace voxlace::python {
namespace {

/// An array, and the set that it lies on if it is a sparse tensor's features.
using Rows = std::pair<nb::any, std::optional<CoordinateSet>>;

/// `move` is `to_device` or `to_host`, and runs on whichever of the two contexts is a GPU's.
SparseTensor move_tensor(const Context& from, const Context& to, const SparseTensor& tensor,
                         Array (*move)(const Context&, const Array&)) {
  const Context& gpu = from.device().is_cuda() ? from : to;
  const CoordinateSet& set = tensor.set();
  set.check(from);  // The new set knows nothing of its faults.
  return {to,
          move(gpu, set.coords()),
          move(gpu, tensor.feats()),
          {set.stride(), set.is_padded() ? move(gpu, set.active_rows(from)) : Array()}};
}

ModelValues run_where_due(const LoadedModel& self, const Context& ctx, const ModelValues& inputs) {
  const auto& [model, gpu] = self;
  if (ctx.device().is_cuda() || !gpu) return model.run(ctx, inputs);
  ModelValues moved = inputs;
  for (auto& [name, value] : moved) {
    if (const auto* const tensor = std::get_if<SparseTensor>(&value)) {
      value = move_tensor(ctx, *gpu, *tensor, to_device);
    }
  }
  ModelValues outputs = model.run(*gpu, moved);
  for (auto& [name, value] : outputs) {
    if (const auto* const tensor = std::get_if<SparseTensor>(&value)) {
      value = move_tensor(*gpu, ctx, *tensor, to_host);
    } else {
      value = to_host(*gpu, std::get<Array>(value));
    }
  }
  return outputs;
}

LoadedModel load(const std::filesystem::path& source, nb::handle dtype, std::optional<int> gpu,
                 bool replay) {
  const ModelOptions options{to_float_dtype(dtype, "dtype"), replay};
  const nb::gil_scoped_release released;
  return {Model(source, options), gpu ? std::optional(Context(Device::cuda(*gpu))) : std::nullopt};
}

/// Inputs and outputs are in the order of the ports.
std::vector<Rows> run(const LoadedModel& self, const Place& place, const std::vector<Rows>& given,
                      nb::handle batch_indices) {
  const ModelInfo& info = self.model.info();
  ModelValues inputs;
  for (std::size_t i = 0; i < given.size(); ++i) {
    const Port& port = info.inputs.at(i);
    const Array array = to_array(given[i].first, port.name);
    if (const auto& set = given[i].second) {
      inputs.emplace(port.name, SparseTensor(*set, array));
    } else if (port.kind == PortKind::points) {
      inputs.emplace(port.name, Points{array, to_optional_array(batch_indices, "batch_indices")});
    } else {
      inputs.emplace(port.name, array);
    }
  }
  const ModelValues outputs =
      place.run([&](const Context& ctx) { return run_where_due(self, ctx, inputs); });

  const auto to_python = [&](const Array& array) {
    return array.device().is_cuda() ? place.own_to_python(array) : place.to_python(array);
  };
  std::vector<Rows> results;
  for (const Port& port : info.outputs) {
    const ModelValue& value = outputs.at(port.name);
    if (const auto* const tensor = std::get_if<SparseTensor>(&value)) {
      results.emplace_back(to_python(tensor->feats()), tensor->set());
    } else {
      results.emplace_back(to_python(std::get<Array>(value)), std::nullopt);
    }
  }
  return results;
}

void save(const std::filesystem::path& path, std::string_view graph,
          const std::map<std::string, nb::any>& weights) {
  io::NamedArrays arrays;
  for (const auto& [name, array] : weights) arrays[name] = to_array(array, name);
  const nb::gil_scoped_release released;
  Model::from_graph(graph, arrays).save(path);
}

/// The set, its features and each point's row.
std::tuple<CoordinateSet, nb::any, nb::any> features_of_voxels(
    nb::handle positions, nb::handle batch_indices, nb::handle voxel_size,
    const std::vector<std::string>& names, nb::handle feats) {
  const Operand given = to_operand(positions, "points");
  const Points points{given.array, to_optional_array(batch_indices, "batch_indices")};
  const VoxelGrid grid{to_real_axes(voxel_size, "voxel_size")};
  const Array point_feats = to_optional_array(feats, "feats");
  std::vector<VoxelFeature> features;
  features.reserve(names.size());
  for (const std::string& name : names) features.push_back(voxel_feature_named(name));
  const Voxels voxels = given.place.run(
      [&](const Context& ctx) { return voxel_features(ctx, points, grid, features, point_feats); });
  return {voxels.tensor.set(), given.place.to_python(voxels.tensor.feats()),
          given.place.to_python(voxels.inverse)};
}

/// For an input of the kind `tensor`, with None for any extent.
std::optional<std::vector<std::optional<std::int64_t>>> shape_of(const Port& port) {
  if (!port.dtype) return std::nullopt;
  std::vector<std::optional<std::int64_t>> extents;
  for (const std::int64_t extent : port.shape) {
    extents.push_back(extent < 0 ? std::nullopt : std::optional(extent));
  }
  return extents;
}

void bind(nb::module_& module) {
  nb::class_<Port>(module, "Port", "An input or output of a model.")
      .def_ro("name", &Port::name)
      .def_prop_ro("kind", [](const Port& self) { return name_of(self.kind); })
      .def_ro("channels", &Port::channels)
      .def_ro("dims", &Port::dims)
      .def_prop_ro("stride", [](const Port& self) { return to_tuple(self.stride); })
      .def_ro("fields", &Port::fields)
      .def_prop_ro("dtype",
                   [](const Port& self) {
                     return self.dtype ? std::optional(name_of(*self.dtype)) : std::nullopt;
                   })
      .def_prop_ro("shape", shape_of)
      .def("__repr__", [](const Port& self) {
        if (self.dtype) {
          return nb::str("Port({!r}, tensor, {}, {})")
              .format(self.name, name_of(*self.dtype), shape_of(self));
        }
        return nb::str("Port({!r}, {}, channels={})")
            .format(self.name, name_of(self.kind), self.channels);
      });
  nb::class_<ModelInfo>(module, "ModelInfo")
      .def_ro("inputs", &ModelInfo::inputs)
      .def_ro("outputs", &ModelInfo::outputs)
      .def_ro("classes", &ModelInfo::classes)
      .def_ro("parameters", &ModelInfo::parameters)
      .def_prop_ro("voxel_size", [](const ModelInfo& self) {
        return std::vector(self.voxel_size.begin(), self.voxel_size.end());
      });
  nb::class_<LoadedModel>(module, "Model")
      .def_static("load", load, "source"_a, "dtype"_a.none(), "gpu"_a.none(), "replay"_a)
      .def("info", [](const LoadedModel& self) { return self.model.info(); })
      .def("save", [](const LoadedModel& self,
                      const std::filesystem::path& path) { self.model.save(path); })
      .def("run", run, "place"_a, "inputs"_a, "batch_indices"_a.none());
  module.def("save_model", save, "path"_a, "graph"_a, "weights"_a);
  module.def("voxel_features", features_of_voxels, "points"_a.none(), "batch_indices"_a.none(),
             "voxel_size"_a.none(), "features"_a, "feats"_a.none());
}

const Subject subject(bind);

}  // namespace

}  // namespace voxlace::python
