#pragma once

#include "model/program.h"
#include "voxlace/live_model.h"

namespace voxlace::model {

/// Checks `inputs` against the program's ports and puts them in the frame, on its device.
void bind_inputs(const Program& program, const ModelValues& inputs, Frame& frame);

[[nodiscard]] ModelValues collect_outputs(const Program& program, const ModelValues& inputs,
                                          const Frame& frame);

// The same for a live model.

void bind_inputs(const Program& program, std::span<const LiveModel::Value> inputs, Frame& frame);

[[nodiscard]] std::vector<LiveModel::Value> collect_outputs(
    const Program& program, std::span<const LiveModel::Value> inputs, const Frame& frame);

}  // namespace voxlace::model
