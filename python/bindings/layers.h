#pragma once

#include <string_view>

#include "bindings.h"
#include "voxlace/layers.h"

namespace voxlace::python {

/// Reads a `voxlace._rowwise.Norm`, whose first field is its kind.
[[nodiscard]] Norm to_norm(const nb::tuple& given, Array (*read)(nb::handle, std::string_view));

}  // namespace voxlace::python
