#include "voxlace/calls.h"

#include <nanobind/stl/array.h>

#include <vector>

#include "arguments.h"
#include "arrays.h"

namespace voxlace::python {
namespace {

/// Arrays with no memory, from pairs of a shape and an array of the type.
std::vector<Array> to_outlines(const nb::list& operands) {
  std::vector<Array> outlines;
  for (const nb::handle operand : operands) {
    Shape shape;
    for (const nb::handle size : operand[0]) shape.push_back(to_int64(size, "shape"));
    outlines.emplace_back(nullptr, to_array(operand[1], "operand").dtype(), shape);
  }
  return outlines;
}

void bind(nb::module_& module) {
  module.def("rehearse_call",
             [](std::string_view name, std::string_view arguments, const nb::list& operands) {
               rehearse_call({name, arguments, to_outlines(operands)});
             });
  module.def("edge_part_sizes", [](std::string_view arguments, const nb::list& operands) {
    return edge_part_sizes({"relation", arguments, to_outlines(operands)});
  });
  module.def("check_fault_record", [](nb::handle record) {
    const Array words = to_array(record, "record");
    run_call(Context(), {"check_faults", "@", {&words, 1}}, {});
  });
}

const Subject subject(bind);

}  // namespace
}  // namespace voxlace::python
