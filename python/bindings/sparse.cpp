// The calls of sparse algebra that are no primitives.

#include "arguments.h"
#include "arrays.h"
#include "voxlace/sparse_arrays.h"
#include "voxlace/tridiagonal.h"

namespace voxlace::python {
namespace {

bool check_faults(nb::handle faults) {
  const Operand given = to_operand(faults, "faults");
  return given.place.run(
      [&](const Context& ctx) { return sparse::check_faults(ctx, given.array); });
}

void check_values(bool is_csr, nb::handle cols, nb::handle values) {
  const sparse::Format format = is_csr ? sparse::Format::csr : sparse::Format::coo;
  sparse::check_values({format, {}, to_array(cols, "cols"), {}}, to_array(values, "values"));
}

nb::any solve_in_place(nb::handle lower, nb::handle diagonal, nb::handle upper, nb::handle b,
                       bool transpose, bool check) {
  const Tridiagonal a{to_array(lower, "dl"), to_array(diagonal, "d"), to_array(upper, "du")};
  const Operand right = to_operand(b, "b");
  return right.place.run([&](const Context& ctx) {
    return tridiagonal_solve(ctx, a, right.array, {transpose, /*overwrite_b=*/true, check});
  });
}

IntTuple solution_shape(nb::handle lower, nb::handle diagonal, nb::handle upper, nb::handle b) {
  return to_tuple(tridiagonal_solution_shape(to_shape(lower), to_shape(diagonal), to_shape(upper),
                                             to_shape(b)));
}

void bind(nb::module_& module) {
  module.attr("FAULT_WORDS") = sparse::kFaultWords;
  module.def("sparse_check_faults", check_faults);
  module.def("sparse_check_values", check_values);
  module.def("tridiagonal_solve_in_place", solve_in_place, "dl"_a.none(), "d"_a.none(),
             "du"_a.none(), "b"_a, "transpose"_a, "check"_a);
  module.def("tridiagonal_solution_shape", solution_shape);
}

const Subject subject(bind);

}  // namespace
}  // namespace voxlace::python
