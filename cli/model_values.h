#pragma once

#include "common.h"

// Between .safetensors files and a model's inputs and outputs.

namespace voxlace::cli {

/// A sparse input x is x_coords and x_features, with x_active if only that many rows are real.
/// Points p may come with p_batch_indices.
[[nodiscard]] ModelValues values_of(const Model& model, const Context& ctx, io::NamedArrays arrays);

/// Host arrays. A sparse output y is y.coords, y.features and y.active.
[[nodiscard]] io::NamedArrays arrays_of(const Context& ctx, const ModelValues& outputs);

}  // namespace voxlace::cli
