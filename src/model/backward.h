#pragma once

#include <variant>
#include <vector>

#include "model/builder.h"

namespace voxlace::model {

/// Adds the steps that lead from the gradients of the `results` to those of the `sources`, each of
/// which is an input's slot or a lent array. Throws if a step between them has no derivative.
void add_backward(Builder& builder, const std::vector<Slot>& results,
                  const std::vector<std::variant<Slot, Array>>& sources);

}  // namespace voxlace::model
