#include "voxlace/tiling.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "io.h"
#include "model.h"

namespace voxlace::python {
namespace {

namespace fs = std::filesystem;

/// A tile crosses as its members in order, with `points` spread out.
using TileArrays = std::vector<nb::any>;

struct LoadedTiledModel {
  TiledModel model;
  Context ctx;
};

Context context_of(const LoadedModel& model) { return model.gpu.value_or(Context()); }

/// Ctrl-C takes effect at these calls too.
auto with_gil(nb::object progress) {
  // Options are copied and dropped without the GIL.
  const std::shared_ptr<nb::object> held(new nb::object(std::move(progress)), [](nb::object* own) {
    const nb::gil_scoped_acquire acquired;
    delete own;
  });
  return [held](std::string_view stage, std::int64_t done, std::int64_t total) {
    const nb::gil_scoped_acquire acquired;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    if (!held->is_none()) (*held)(stage, done, total);
  };
}

void make_options(FileOptions* self, nb::handle tile, nb::handle most_points, nb::handle columns,
                  std::vector<std::string> fields, nb::handle decimal, nb::object progress,
                  const std::optional<std::string>& units, const std::string& up,
                  const std::string& reclassify) {
  TileOptions tiles;
  if (!tile.is_none()) tiles.size = to_real(tile, "tile");
  tiles.most_points = to_optional_int64(most_points, "most_points").value_or(tiles.most_points);
  CloudOptions cloud{.up = up_axis_named(up), .reclassify = classes_named(reclassify)};
  if (units) cloud.units = units_named(*units);
  new (self) FileOptions{to_read_options(columns, std::move(fields), decimal),
                         tiles,
                         with_gil(std::move(progress)),
                         {},
                         cloud};
}

TileArrays read_tile(const TiledFile& self, const Place& place, std::int64_t index) {
  const Tile tile = place.run([&](const Context& /*ctx*/) { return self.tile(index); });
  TileArrays arrays{place.to_python(tile.cells), place.to_python(tile.feats),
                    place.to_python(tile.rows)};
  for (const Array& array : tile.points) arrays.push_back(place.to_python(array));
  return arrays;
}

nb::any run_tile(const LoadedTiledModel& self, const Place& place, const TileArrays& arrays) {
  Tile tile{to_array(arrays.at(0), "cells"), to_array(arrays.at(1), "feats"),
            to_array(arrays.at(2), "rows")};
  for (std::size_t i = 3; i < arrays.size(); ++i)
    tile.points.push_back(to_array(arrays[i], "points"));
  return place.run([&](const Context& /*ctx*/) { return self.model.run(self.ctx, tile); });
}

void bind(nb::module_& module) {
  nb::class_<FileOptions>(module, "FileOptions")
      .def("__init__", make_options, "tile"_a.none(), "most_points"_a.none(), "columns"_a.none(),
           "fields"_a, "decimal"_a.none(), "progress"_a.none(), "units"_a.none(), "up"_a,
           "reclassify"_a);
  nb::class_<FileSummary>(module, "FileSummary")
      .def_ro("points", &FileSummary::points)
      .def_ro("tiles", &FileSummary::tiles)
      .def_ro("changed", &FileSummary::changed)
      .def_ro("warnings", &FileSummary::warnings);
  module.def("check_nothing_is_at", check_nothing_is_at);
  module.def(
      "run_file",
      [](const LoadedModel& model, const fs::path& input, const fs::path& output,
         const FileOptions& options) {
        return run_file(context_of(model), model.model, input, output, options);
      },
      WithoutGil());
  module.def(
      "runs_in_tiles",
      [](const LoadedModel& model, const fs::path& input, const FileOptions& options) {
        return runs_in_tiles(model.model, input, options);
      },
      WithoutGil());

  nb::class_<LoadedTiledModel>(module, "TiledModel")
      .def("__init__",
           [](LoadedTiledModel* self, const LoadedModel& model) {
             new (self) LoadedTiledModel{TiledModel(model.model), context_of(model)};
           })
      .def("run", run_tile);
  nb::class_<TiledFile>(module, "TiledFile")
      .def("__init__",
           [](TiledFile* self, const LoadedTiledModel& model, const fs::path& input,
              const fs::path& output, const FileOptions& options) {
             const nb::gil_scoped_release released;
             new (self) TiledFile(model.ctx, model.model, input, output, options);
           })
      .def("count", &TiledFile::count)
      .def("tile", read_tile)
      .def("keep", [](TiledFile& self, std::int64_t index,
                      nb::handle result) { self.keep(index, to_array(result, "result")); })
      .def("finish", &TiledFile::finish, WithoutGil());
}

const Subject subject(bind);

}  // namespace
}  // namespace voxlace::python
