#include "voxlace/pooling.h"

#include <nanobind/stl/pair.h>

#include "arguments.h"
#include "arrays.h"

namespace voxlace::python {
namespace {

PoolMode to_pool_mode(nb::handle mode) {
  return static_cast<PoolMode>(to_choice(mode, "mode", {"sum", "avg", "max"}));
}

template <class Work>
std::pair<nb::any, nb::any> values_and_winners(const Place& place, const Work& work) {
  const ReducedRows maxima = place.run(work);
  return {place.to_python(maxima.values), place.to_python(maxima.winners)};
}

/// `tent` is for a relation of `tent_kernel`, in either direction.
nb::any pool_over(const KernelRelation& relation, nb::handle feats, nb::handle mode, bool tent) {
  const Operand input = to_operand(feats, "feats");
  const PoolMode how = to_pool_mode(mode);
  return input.place.run([&](const Context& ctx) {
    return pool_features(ctx, relation, input.array, how,
                         tent ? tent_weights(ctx, relation.spec().stride) : Array());
  });
}

auto max_over(const KernelRelation& relation, nb::handle feats) {
  const Operand input = to_operand(feats, "feats");
  return values_and_winners(input.place, [&](const Context& ctx) {
    return max_pool_with_winners(ctx, relation, input.array);
  });
}

nb::any route(const KernelRelation& relation, nb::handle grad, nb::handle winners) {
  const Operand input = to_operand(grad, "grad");
  const Array rows = to_array(winners, "winners");
  return input.place.run(
      [&](const Context& ctx) { return max_pool_grad(ctx, relation, input.array, rows); });
}

nb::any pool_items(const CoordinateSet& set, nb::handle feats, nb::handle mode,
                   nb::handle batch_size) {
  const Operand input = to_operand(feats, "feats");
  const PoolMode how = to_pool_mode(mode);
  const auto items = to_optional_int64(batch_size, "batch_size");
  return input.place.run(
      [&](const Context& ctx) { return global_pool(ctx, set, input.array, how, items); });
}

auto max_of_items(const CoordinateSet& set, nb::handle feats, nb::handle batch_size) {
  const Operand input = to_operand(feats, "feats");
  const auto items = to_optional_int64(batch_size, "batch_size");
  return values_and_winners(input.place, [&](const Context& ctx) {
    return global_max_pool_with_winners(ctx, set, input.array, items);
  });
}

nb::any spread(const CoordinateSet& set, nb::handle feats, nb::handle values, nb::handle mode) {
  const Operand input = to_operand(feats, "feats");
  const Array by_item = to_array(values, "values");
  const auto how = static_cast<BroadcastMode>(to_choice(mode, "mode", {"copy", "add", "mul"}));
  return input.place.run(
      [&](const Context& ctx) { return broadcast(ctx, set, by_item, how, input.array); });
}

nb::any clear_padding(const CoordinateSet& set, nb::handle feats) {
  const Operand input = to_operand(feats, "feats");
  return input.place.run([&](const Context& ctx) { return zero_padding(ctx, set, input.array); });
}

void bind(nb::module_& module) {
  module.def("zero_padding", clear_padding);
  module.def("count_batch_items", [](const Place& place, const CoordinateSet& set) {
    return place.run([&](const Context& ctx) { return count_batch_items(ctx, set); });
  });
  module.def("pool", pool_over, "relation"_a, "feats"_a, "mode"_a.none(), "tent"_a);
  module.def("max_pool_with_winners", max_over);
  module.def("max_pool_grad", route);
  module.def(
      "tent_size",
      [](nb::handle stride) { return to_tuple(tent_kernel(to_axes(stride, "stride")).size); },
      "stride"_a.none());
  module.def("global_pool", pool_items, "set"_a, "feats"_a, "mode"_a.none(), "batch_size"_a.none());
  module.def("global_max_pool_with_winners", max_of_items, "set"_a, "feats"_a,
             "batch_size"_a.none());
  module.def("broadcast", spread, "set"_a, "feats"_a, "values"_a.none(), "mode"_a.none());
}

const Subject subject(bind);

}  // namespace
}  // namespace voxlace::python
