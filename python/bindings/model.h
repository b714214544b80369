#pragma once

#include <optional>

#include "voxlace/model.h"

namespace voxlace::python {

struct LoadedModel {
  Model model;
  /// Where inputs from the host are computed, if not there.
  std::optional<Context> gpu;
};

/// A framework's context, but one that makes no Python object for each layer's result.
[[nodiscard]] Context for_a_model(const Context& ctx);

}  // namespace voxlace::python
