#pragma once

#include <utility>

#include "arguments.h"
#include "arrays.h"
#include "voxlace/tensor.h"

// The arguments that describe sets and relations.

namespace voxlace::python {

[[nodiscard]] inline SetOptions to_set_options(nb::handle stride, nb::handle active_rows,
                                               bool wait) {
  return {.stride = to_axes(stride, "stride"),
          .active_rows = to_optional_array(active_rows, "active_rows"),
          .wait = wait};
}

[[nodiscard]] inline std::optional<Axes> to_optional_axes(nb::handle value, std::string_view name) {
  if (value.is_none()) return std::nullopt;
  return to_axes(value, name);
}

/// The set, and the map through which the merged rows read it.
[[nodiscard]] inline std::pair<CoordinateSet, RowMap> with_row_map(const MergedCells& merged) {
  return {merged.set, row_map_of(merged)};
}

enum class RelationKind : std::uint8_t { forward, submanifold, target, transposed, generative };

struct RelationRequest {
  RelationKind kind;
  KernelSpec spec;
  OutputOptions options;
};

/// Reads a `voxlace._kernel.Request` for a set of `dims` dimensions.
[[nodiscard]] RelationRequest to_request(const nb::tuple& request, int dims);

}  // namespace voxlace::python
