#include "voxlace/rows.h"

#include <nanobind/stl/pair.h>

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
}

const Subject subject(bind);

}  // namespace
}  // namespace voxlace::python
