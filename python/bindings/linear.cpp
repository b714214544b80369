#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>

#include "arguments.h"
#include "arrays.h"
#include "voxlace/linear_solvers.h"
#include "voxlace/relation.h"
#include "voxlace/rows.h"

// The solvers run in C++, and call back for each product with a Python map.

namespace voxlace::python {
namespace {

using linear::Arrays;
using linear::LinearMap;

Arrays to_arrays(nb::handle leaves, std::string_view name) {
  Arrays arrays;
  for (const nb::handle leaf : leaves) arrays.push_back(to_array(leaf, name));
  return arrays;
}

linear::Types to_types(nb::handle specs) {
  linear::Types types;
  for (const nb::handle spec : specs)
    types.push_back({to_shape(spec[0]), to_dtype(spec[1], "a map's type")});
  return types;
}

/// From a `voxlace.linear._solvers._Callbacks`.
LinearMap to_map(const Place& place, nb::handle callbacks) {
  const std::shared_ptr<void> kept = keep(callbacks);
  const auto apply = [place, callbacks, kept](const Context&, const Arrays& x) {
    const nb::gil_scoped_acquire gil;
    nb::list leaves;
    for (const Array& part : x) leaves.append(place.protected_to_python(part));
    return to_arrays(callbacks(leaves), "the map's result");
  };
  const auto transposed = [place, callbacks, kept] {
    const nb::gil_scoped_acquire gil;
    return to_map(place, callbacks.attr("transposed")());
  };
  const nb::object signature = callbacks.attr("signature");
  return {nb::cast<std::string>(signature[0]), to_types(signature[1]), to_types(signature[2]),
          apply, transposed};
}

/// (x0, rtol, atol, max_iterations)
linear::SolverOptions to_options(const nb::tuple& given) {
  return {to_arrays(given[0], "x0"), to_real(given[1], "rtol"), to_real(given[2], "atol"),
          to_optional_int64(given[3], "max_iterations")};
}

/// x, iterations, residual, and why it did not converge or None.
using Report = std::tuple<nb::list, std::int64_t, double, std::optional<std::string_view>>;

Report to_report(const Place& place, const linear::Solution& solution) {
  nb::list x;
  for (const Array& part : solution.x) x.append(place.to_python(part));
  const auto failure =
      solution.converged() ? std::nullopt : std::optional(describe(solution.outcome));
  return {x, solution.iterations, solution.residual, failure};
}

Report cg(const Place& place, nb::handle map, nb::handle b, const nb::tuple& given,
          nb::handle preconditioner) {
  const LinearMap a = to_map(place, map);
  const Arrays right_side = to_arrays(b, "b");
  const linear::SolverOptions options = to_options(given);
  std::optional<LinearMap> inverse;
  if (!preconditioner.is_none()) inverse = to_map(place, preconditioner);
  return to_report(place, place.run([&](const Context& ctx) {
    return linear::cg(ctx, a, right_side, options, inverse);
  }));
}

Report lsqr(const Place& place, nb::handle map, nb::handle b, const nb::tuple& given,
            nb::handle damp) {
  const LinearMap a = to_map(place, map);
  const Arrays right_side = to_arrays(b, "b");
  const linear::SolverOptions options = to_options(given);
  const double damping = to_real(damp, "damp");
  return to_report(place, place.run([&](const Context& ctx) {
    return linear::lsqr(ctx, a, right_side, options, damping);
  }));
}

double check_transpose(const Place& place, nb::handle map, nb::handle seed, nb::handle tolerance) {
  const LinearMap a = to_map(place, map);
  linear::TransposeCheck options{.seed = to_integer<std::uint64_t>(seed, "seed")};
  if (!tolerance.is_none()) options.tolerance = to_real(tolerance, "tolerance");
  return place.run([&](const Context& ctx) { return linear::check_transpose(ctx, a, options); });
}

RowMap edge_inputs(const KernelRelation& relation, const Place& place) {
  return place.run(
      [&](const Context& ctx) { return RowMap{relation.edges(ctx).in_rows, relation.n_in()}; });
}

void bind(nb::module_& module) {
  module.def("cg", cg, "place"_a, "map"_a, "b"_a, "options"_a, "preconditioner"_a.none());
  module.def("lsqr", lsqr, "place"_a, "map"_a, "b"_a, "options"_a, "damp"_a.none());
  module.def("check_transpose", check_transpose, "place"_a, "map"_a, "seed"_a.none(),
             "tolerance"_a.none());
  module.def("edge_inputs", edge_inputs);
}

const Subject subject(bind);

}  // namespace
}  // namespace voxlace::python
