#include "voxlace/pooling.h"

#include "arguments.h"
#include "arrays.h"

namespace voxlace::python {
namespace {

void bind(nb::module_& module) {
  module.def("count_batch_items", [](const Place& place, const CoordinateSet& set) {
    return place.run([&](const Context& ctx) { return count_batch_items(ctx, set); });
  });
  module.def(
      "tent_size",
      [](nb::handle stride) { return to_tuple(tent_kernel(to_axes(stride, "stride")).size); },
      "stride"_a.none());
}

const Subject subject(bind);

}  // namespace
}  // namespace voxlace::python
