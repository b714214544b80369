#pragma once

#include <optional>
#include <vector>

#include "io/points/text_words.h"
#include "voxlace/clouds.h"

namespace voxlace::model {

/// Throws unless a point file can be the model's input and hold its output.
void check_maps_points_to_points(const Model& model);

/// The input that takes the positions, of a model that starts from points.
[[nodiscard]] const Port& points_input(const Model& model);

/// The label of the model's class "ground", if it has one.
[[nodiscard]] std::optional<std::int32_t> ground_label(const Model& model);

[[nodiscard]] Units units_for(const io::PointCloud& cloud, const CloudOptions& options);

/// A packed host array for each of the model's inputs, with a row for each point.
[[nodiscard]] std::vector<Array> point_arrays(const Model& model, const io::PointCloud& cloud,
                                              const CloudOptions& options);

/// Such arrays as inputs.
[[nodiscard]] ModelValues named_inputs(const Model& model, const std::vector<Array>& arrays);

/// The model's `point_output` for such arrays, on the host.
[[nodiscard]] Array run_on_points(const Context& ctx, const Model& model,
                                  const std::vector<Array>& arrays);

/// Writes pieces with their `point_output`, under the name and ASPRS class that the model gives it.
class ResultWriter {
 public:
  ResultWriter(Model model, const io::File& input, const std::filesystem::path& path,
               const io::PointSummary& all, FileOptions options);

  void write(io::PointCloud piece, const Array& result);
  [[nodiscard]] FileSummary finish(std::int64_t tiles, std::vector<std::string> warnings);

 private:
  Model model_;
  FileOptions options_;
  /// There is one of these two.
  std::unique_ptr<io::WordKeeper> keeper_;
  std::optional<io::PointWriter> writer_;
  /// The label that becomes class 2, if the format has classes.
  std::optional<std::int32_t> ground_;
  FileSummary summary_;
};

}  // namespace voxlace::model
