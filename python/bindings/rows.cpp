#include "voxlace/rows.h"

#include <nanobind/stl/pair.h>

#include "arguments.h"
#include "arrays.h"

namespace voxlace::python {
namespace {

/// Holds copies, so that later edits cannot reach a backward pass.
RowMap make_map(nb::handle index, std::int64_t source_rows, nb::handle weights) {
  const Operand rows = to_operand(index, "index");
  const Array factors = to_optional_array(weights, "weights");
  return rows.place.run([&](const Context& ctx) {
    return RowMap{copy_of(ctx, rows.array), source_rows,
                  factors.defined() ? copy_of(ctx, factors) : Array()};
  });
}

nb::any gather(const RowMap& map, nb::handle values) {
  const Operand source = to_operand(values, "feats");
  return source.place.run([&](const Context& ctx) { return gather_rows(ctx, map, source.array); });
}

/// The values, and the winners or None.
std::pair<nb::any, nb::any> reduce(const RowMap& map, nb::handle values, nb::handle reduction) {
  const Operand rows = to_operand(values, "feats");
  const auto how =
      static_cast<Reduction>(to_choice(reduction, "reduction", {"sum", "mean", "max", "first"}));
  const ReducedRows reduced =
      rows.place.run([&](const Context& ctx) { return reduce_rows(ctx, map, rows.array, how); });
  return {rows.place.to_python(reduced.values), reduced.winners.defined()
                                                    ? rows.place.to_python(reduced.winners)
                                                    : nb::borrow<nb::any>(nb::none())};
}

void bind(nb::module_& module) {
  nb::class_<RowMap>(module, "RowMap")
      .def_static("make", make_map, "index"_a, "source_rows"_a, "weights"_a.none())
      .def_prop_ro("rows", [](const RowMap& self) { return self.index.rows(); })
      .def_ro("source_rows", &RowMap::source_rows)
      .def(
          "views",
          [](const RowMap& self) {
            self.check(Context(self.index.device()));
            return std::pair(self.index,
                             self.weights.defined() ? std::optional(self.weights) : std::nullopt);
          },
          "The index and the weights, after `check`. They are not to be written.")
      .def("index",
           [](const RowMap& self, const Place& place) { return place.copy_to_python(self.index); });
  module.def("gather_rows", gather);
  module.def("reduce_rows", reduce, "map"_a, "values"_a, "reduction"_a.none());
}

const Subject subject(bind);

}  // namespace
}  // namespace voxlace::python
