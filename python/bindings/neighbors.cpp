#include "voxlace/neighbors.h"

#include <nanobind/stl/tuple.h>

#include "arguments.h"
#include "arrays.h"

namespace voxlace::python {
namespace {

/// (k, capacity)
KnnOptions to_knn_options(const nb::tuple& given) {
  return {to_int64(given[0], "k"), to_optional_int64(given[1], "capacity")};
}

/// (radius, max_neighbors, capacity)
RadiusOptions to_radius_options(const nb::tuple& given) {
  if (items_of(given[0])) fail<TypeError>("radius", "needs a number, but got ", shown(given[0]));
  return {to_real_axes(given[0], "radius")[0], to_optional_int64(given[1], "max_neighbors"),
          to_optional_int64(given[2], "capacity")};
}

/// (positions, batch indices, active rows), where None leaves one out.
Points to_points(const nb::tuple& arrays, const std::string& side) {
  return {to_optional_array(arrays[0], side), to_optional_array(arrays[1], side + "_batch_indices"),
          to_optional_array(arrays[2], side + "_active_rows")};
}

template <auto Build, auto ToOptions>
NeighborRelation on_arrays(const Place& place, const nb::tuple& source, const nb::tuple& query,
                           const nb::tuple& given) {
  const Points sources = to_points(source, "source");
  const Points queries = to_points(query, "query");
  const auto options = ToOptions(given);
  return place.run([&](const Context& ctx) { return Build(ctx, sources, queries, options); });
}

template <auto Method, auto ToOptions>
NeighborRelation on_sets(const CoordinateManager& manager, const Place& place,
                         const CoordinateSet& source, const CoordinateSet& query,
                         const nb::tuple& given) {
  const auto options = ToOptions(given);
  return place.run([&](const Context& ctx) {
    return (manager.*Method)(ctx, manager.insert(source), manager.insert(query), options);
  });
}

template <auto Member>
nb::any array_of(const NeighborRelation& relation, const Place& place) {
  return place.protected_to_python((relation.*Member)());
}

auto edges(const NeighborRelation& relation, const Place& place) {
  const NeighborEdges& arrays = relation.edges();
  return std::tuple(place.protected_to_python(arrays.query_rows),
                    place.protected_to_python(arrays.source_rows),
                    place.protected_to_python(arrays.neighbor_ids));
}

void bind(nb::module_& module) {
  using Relation = NeighborRelation;
  nb::class_<Relation>(module, "NeighborRelation")
      .def_static("build_knn", on_arrays<build_knn_relation, to_knn_options>)
      .def_static("build_radius", on_arrays<build_radius_relation, to_radius_options>)
      .def_static("knn", on_sets<&CoordinateManager::knn_relation, to_knn_options>)
      .def_static("radius", on_sets<&CoordinateManager::radius_relation, to_radius_options>)
      .def_prop_ro("n_source", &Relation::n_source)
      .def_prop_ro("n_query", &Relation::n_query)
      .def_prop_ro(
          "identity",
          [](const Relation& self) { return reinterpret_cast<std::uintptr_t>(&self.data()); },
          "Equal for copies of one relation, while any is alive.")
      .def("edges", edges)
      .def("distances", array_of<&Relation::distances>)
      .def("row_offsets", array_of<&Relation::row_offsets>)
      .def("active_edges", array_of<&Relation::active_edges>)
      .def("source_map", &Relation::source_map)
      .def("query_map",
           [](const Relation& self) {
             RowMap map = self.source_map();
             map.index = self.edges().query_rows;
             map.source_rows = self.n_query();
             return map;
           })
      .def("check",
           [](const Relation& self, const Place& place) {
             place.run([&](const Context& ctx) { self.check(ctx); });
           })
      .def("count", [](const Relation& self, const Place& place) {
        return place.run([&](const Context& ctx) { return self.count(ctx); });
      });
}

const Subject subject(bind);

}  // namespace
}  // namespace voxlace::python
