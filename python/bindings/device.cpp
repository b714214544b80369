#include <nanobind/stl/string.h>

#include "arguments.h"
#include "arrays.h"
#include "voxlace/memory.h"

namespace voxlace::python {
namespace {

void bind(nb::module_& module) {
  module.def("cuda_is_available", cuda_is_available, WithoutGil(),
             "Whether this build has CUDA and finds a GPU. Never raises.");
  module.def(
      "why_cuda_is_unusable", [] { return why_cuda_is_unusable(); }, WithoutGil(),
      "Why the first GPU cannot be used; empty if it can.");
  module.def("get_num_threads", get_num_threads, WithoutGil(),
             "CPU threads per operator; at first, the cores that the process may use.");
  module.def(
      "set_num_threads",
      [](nb::handle count) {
        const int threads = to_integer<int>(count, "count");
        const nb::gil_scoped_release released;
        set_num_threads(threads);
      },
      "count"_a.none(), nb::sig("def set_num_threads(count: int) -> None"),
      "Sets the CPU threads per operator. Results do not depend on it.");
  module.def("release_idle_memory", release_idle_memory, WithoutGil(),
             "Returns to the system the host memory that is kept for later results.");
  module.def(
      "exchange_backend",
      [](nb::handle name) -> std::string_view {
        const bool chosen = to_choice(name, "backend", {"default", "reference"}) == 1;
        return std::exchange(uses_reference(), chosen) ? "reference" : "default";
      },
      "name"_a.none(), "Chooses this thread's back end for the CPU, and returns the earlier one.");
  module.def("uses_reference", [] { return uses_reference(); });
}

const Subject subject(bind);

}  // namespace
}  // namespace voxlace::python
