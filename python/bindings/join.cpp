#include "voxlace/join.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "arguments.h"
#include "arrays.h"

namespace voxlace::python {
namespace {

BinaryOp to_op(nb::handle op) { return static_cast<BinaryOp>(to_choice(op, "op", kBinaryOps)); }

/// A set's fault log keeps the name of the operator that made it, so that must be the library's.
std::string_view lasting_name(nb::handle op) {
  if (nb::cast<std::string_view>(op) == "cat") return "cat";
  if (nb::cast<std::string_view>(op) == "reindex") return "reindex_sparse";
  return name_of(to_op(op));
}

std::pair<CoordinateSet, std::vector<std::optional<RowMap>>> align(
    const Place& place, const std::vector<CoordinateSet>& sets, nb::handle op, nb::handle join,
    nb::handle capacity) {
  const auto how = static_cast<Join>(to_choice(join, "join", kJoins));
  const Capacity rows = to_optional_int64(capacity, "capacity");
  const std::string_view where = lasting_name(op);
  const JoinedSets joined =
      place.run([&](const Context& ctx) { return join_sets(ctx, sets, how, rows, where); });
  return {joined.set, joined.maps};
}

nb::any fill(const CoordinateSet& set, const RowMap& map, nb::handle feats, nb::handle value) {
  const Operand rows = to_operand(feats, "feats");
  const double filler = to_real(value, "fill");
  return rows.place.run(
      [&](const Context& ctx) { return fill_missing(ctx, set, map, rows.array, filler); });
}

nb::any apply(nb::handle op, nb::handle lhs, nb::handle rhs) {
  const BinaryOp how = to_op(op);
  const Operand left = to_operand(lhs, "lhs");
  const Array right = to_array(rhs, "rhs");
  return left.place.run([&](const Context& ctx) { return combine(ctx, how, left.array, right); });
}

nb::any apply_joined(nb::handle op, const CoordinateSet& set,
                     const std::vector<std::optional<RowMap>>& maps, nb::handle lhs, nb::handle rhs,
                     nb::handle lhs_fill, nb::handle rhs_fill) {
  const BinaryOp how = to_op(op);
  const Operand left = to_operand(lhs, "lhs");
  const Array right = to_array(rhs, "rhs");
  const double fills[] = {to_real(lhs_fill, "fill"), to_real(rhs_fill, "fill")};
  return left.place.run([&](const Context& ctx) {
    return combine_joined(ctx, how, {set, maps}, left.array, right, fills[0], fills[1]);
  });
}

void bind(nb::module_& module) {
  module.def("join_sets", align, "place"_a, "sets"_a, "op"_a, "join"_a.none(), "capacity"_a.none());
  module.def("fill_missing", fill, "set"_a, "map"_a, "feats"_a, "fill"_a.none());
  module.def("check_operands", [](nb::handle op, nb::handle lhs, nb::handle rhs) {
    check_operands(to_layout(lhs, "lhs"), to_layout(rhs, "rhs"), name_of(to_op(op)));
  });
  module.def("combine", apply);
  module.def("combine_joined", apply_joined, "op"_a, "set"_a, "maps"_a, "lhs"_a, "rhs"_a,
             "lhs_fill"_a.none(), "rhs_fill"_a.none());
}

const Subject subject(bind);

}  // namespace
}  // namespace voxlace::python
