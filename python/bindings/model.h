#pragma once

#include <optional>

#include "voxlace/model.h"

namespace voxlace::python {

struct LoadedModel {
  Model model;
  /// Where inputs from the host are computed, if not there.
  std::optional<Context> gpu;
};

}  // namespace voxlace::python
