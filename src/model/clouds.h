#pragma once

#include <vector>

#include "voxlace/clouds.h"

namespace voxlace::model {

/// Throws unless a point file can be the model's input and hold its output.
void check_maps_points_to_points(const Model& model);

/// The input that takes the positions, of a model that starts from points.
[[nodiscard]] const Port& points_input(const Model& model);

/// A packed host array for each of the model's inputs, with a row for each point.
[[nodiscard]] std::vector<Array> point_arrays(const Model& model, const io::PointCloud& cloud);

/// Such arrays as inputs.
[[nodiscard]] ModelValues named_inputs(const Model& model, const std::vector<Array>& arrays);

/// The model's `point_output` for such arrays, on the host.
[[nodiscard]] Array run_on_points(const Context& ctx, const Model& model,
                                  const std::vector<Array>& arrays);

/// Writes a piece with its `point_output`, under the name and ASPRS class that the model gives it.
void write_piece(io::PointWriter& writer, const Model& model, const io::PointCloud& piece,
                 const Array& result, const FileOptions& options);

}  // namespace voxlace::model
