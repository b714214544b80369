#pragma once

#include <vector>

#include "model/far_points.h"
#include "tiling/partition.h"
#include "voxlace/clouds.h"

namespace voxlace::tiling {

/// A cloud on disk, from which the points of any run of blocks can be read. Each piece stays where
/// it came, and is sorted by block within itself. The sort is stable, so a voxel's points keep
/// their order and its sums their bits.
class SortedPoints {
 public:
  static constexpr std::int64_t kPieceRows = std::int64_t{1} << 20;

  /// Keeps what `model` takes of all the reader's points, beside the file `output`.
  SortedPoints(io::PointReader& reader, const Model& model, const VoxelGrid& grid,
               const std::filesystem::path& output, const FileOptions& options);

  [[nodiscard]] const io::PointSummary& summary() const { return summary_; }
  [[nodiscard]] std::int64_t count() const { return summary_.points + summary_.skipped; }
  /// As a whole read gives the positions.
  [[nodiscard]] DType position_dtype() const { return position_dtype_; }
  [[nodiscard]] const Partition& partition() const { return partition_; }

  /// Where the points of some blocks lie, piece by piece. Those that take no part are NaN, in
  /// the block after the partition's last.
  [[nodiscard]] std::vector<Rows> rows_of(Rows blocks) const;
  /// As `model::point_arrays`.
  [[nodiscard]] std::vector<Array> read(std::span<const Rows> parts) const;
  [[nodiscard]] Array read(std::span<const Rows> parts, std::size_t input) const;

  /// There is at least one piece, which may be empty.
  [[nodiscard]] std::int64_t piece_count() const { return count() / kPieceRows + 1; }
  [[nodiscard]] Rows piece(std::int64_t index) const {
    return {index * kPieceRows, std::min(count(), (index + 1) * kPieceRows)};
  }
  /// A row for each of a piece's sorted points, back in the input's order.
  [[nodiscard]] Array unsorted(Rows piece, const Array& values) const;

 private:
  /// Returns a sample of the finite points.
  std::vector<double> copy_in(io::PointReader& reader, const Model& model,
                              const std::filesystem::path& output, const FileOptions& options);
  /// Returns the piece's entry of `starts_`.
  [[nodiscard]] std::vector<std::int32_t> sort(Rows piece, model::FarPoints& far) const;

  VoxelGrid grid_;
  io::PointSummary summary_;
  DType position_dtype_ = DType::float32;
  /// As a whole run gives them to the model.
  DType input_dtype_ = DType::float32;
  Partition partition_;
  /// One for each of the model's inputs, and which of them holds the positions.
  std::vector<ScratchRows> inputs_;
  std::size_t positions_ = 0;
  /// The sorted place of each point in its piece.
  ScratchRows places_;
  /// For each piece, the place at which each block starts, and then its end.
  std::vector<std::vector<std::int32_t>> starts_;
};

}  // namespace voxlace::tiling
