#include "voxlace/tridiagonal.h"

#include "arguments.h"
#include "arrays.h"

namespace voxlace::python {
namespace {

nb::any solve(nb::handle lower, nb::handle diagonal, nb::handle upper, nb::handle b, bool transpose,
              bool overwrite_b, bool check) {
  const Tridiagonal a{to_array(lower, "dl"), to_array(diagonal, "d"), to_array(upper, "du")};
  const Operand right = to_operand(b, "b");
  return right.place.run([&](const Context& ctx) {
    return tridiagonal_solve(ctx, a, right.array, {transpose, overwrite_b, check});
  });
}

IntTuple solution_shape(nb::handle lower, nb::handle diagonal, nb::handle upper, nb::handle b) {
  return to_tuple(tridiagonal_solution_shape(to_shape(lower), to_shape(diagonal), to_shape(upper),
                                             to_shape(b)));
}

void bind(nb::module_& module) {
  module.def("tridiagonal_solve", solve, "dl"_a.none(), "d"_a.none(), "du"_a.none(), "b"_a.none(),
             "transpose"_a, "overwrite_b"_a, "check"_a);
  module.def("tridiagonal_solution_shape", solution_shape);
}

const Subject subject(bind);

}  // namespace
}  // namespace voxlace::python
