#include "voxlace/coordinates.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include "geometry.h"
#include "voxlace/pooling.h"
#include "voxlace/tensor.h"

namespace voxlace::python {
namespace {

std::pair<CoordinateSet, Place> make_set(nb::handle coords, nb::handle stride,
                                         nb::handle active_rows, bool wait) {
  const Operand rows = to_operand(coords, "coords");
  const SetOptions options = to_set_options(stride, active_rows, wait);
  return {
      rows.place.run([&](const Context& ctx) { return CoordinateSet(ctx, rows.array, options); }),
      rows.place};
}

std::pair<CoordinateSet, RowMap> merge(nb::handle coords, nb::handle stride,
                                       nb::handle active_rows) {
  const Operand rows = to_operand(coords, "coords");
  const SetOptions options = to_set_options(stride, active_rows, true);
  return rows.place.run(
      [&](const Context& ctx) { return with_row_map(merge_duplicates(ctx, rows.array, options)); });
}

nb::any lookup(const CoordinateSet& set, nb::handle queries, nb::handle active_rows) {
  const Operand rows = to_operand(queries, "queries");
  const Array count = to_optional_array(active_rows, "query_active_rows");
  // It follows the making of the set, which has waited too, and rows have no NaN to show a fault.
  return rows.place.run([&](const Context& ctx) {
    return lookup_coords(ctx.with_on_fault(OnFault::raise), set, rows.array, count);
  });
}

void bind(nb::module_& module) {
  using Set = CoordinateSet;
  nb::class_<Set>(module, "CoordinateSet")
      .def_static("make", make_set, "coords"_a.none(), "stride"_a.none(), "active_rows"_a.none(),
                  "wait"_a)
      .def("summary",
           [](const Set& self) {
             return std::tuple(self.rows(), to_tuple(self.stride()), self.is_padded());
           })
      .def("coords", [](const Set& self,
                        const Place& place) { return place.protected_to_python(self.coords()); })
      .def(
          "views",
          [](const Set& self) {
            const Context ctx(self.device());
            self.check(ctx);
            return std::pair(self.coords(), self.is_padded() ? std::optional(self.active_rows(ctx))
                                                             : std::nullopt);
          },
          "The coords and the count of a padded set, after `check`. They are not to be written.")
      .def("active_rows",
           [](const Set& self, const Place& place) {
             Array count;
             place.run([&](const Context& ctx) { count = self.active_rows(ctx); });
             return place.protected_to_python(count);
           })
      .def("count",
           [](const Set& self, const Place& place) {
             return place.run([&](const Context& ctx) { return self.count(ctx); });
           })
      .def("check",
           [](const Set& self, const Place& place) {
             place.run([&](const Context& ctx) { self.check(ctx); });
           })
      .def(
          "check_features",
          [](const Set& self, nb::handle feats) {
            check_features(self, to_layout(feats, "feats"));
          },
          "feats"_a.none())
      .def("lookup", lookup, "queries"_a.none(), "active_rows"_a = nb::none())
      .def("is_same", [](const Set& self, const Set& other) { return self == other; });
  module.def("merge_duplicates", merge, "coords"_a.none(), "stride"_a.none(),
             "active_rows"_a.none());
  module.def("count_batch_items", [](const Place& place, const CoordinateSet& set) {
    return place.run([&](const Context& ctx) { return count_batch_items(ctx, set); });
  });
}

const Subject subject(bind);

}  // namespace
}  // namespace voxlace::python
