#include "tiling/sorted_points.h"

#include <cmath>
#include <numeric>
#include <random>

#include "backends/portable/points.h"
#include "core/parallel.h"
#include "model/clouds.h"

namespace voxlace::tiling {
namespace {

constexpr std::size_t kSampleSize = std::size_t{1} << 18;

/// How many blocks the fullest tile has. Halos are estimated and read by the block.
constexpr std::int64_t kBlocksInTile = 64;

enum class Place : std::uint8_t { voxel, not_finite, beyond_int32 };

/// Calls `visit(row, place, voxel)` for each point, on several threads, with the very arithmetic of
/// `voxelize`.
template <class Visit>
void locate(const Array& positions, const VoxelGrid& grid, const Visit& visit) {
  visit_among<float, double>(positions.dtype(), [&]<class Real>() {
    const portable::GridPoints<Real> points(Points{positions}, grid);
    parallel_for(positions.rows(), std::int64_t{1} << 14,
                 [&](std::int64_t begin, std::int64_t end) {
                   for (std::int64_t row = begin; row < end; ++row) {
                     Real u[kMaxDims];
                     Place place = points.locate(row, {}, u) ? Place::voxel : Place::not_finite;
                     Voxel voxel{};
                     for (int axis = 0; axis < kDims && place == Place::voxel; ++axis) {
                       if (u[axis] >= -0x1p31 && u[axis] < 0x1p31) {
                         voxel[axis] = static_cast<std::int32_t>(std::floor(u[axis]));
                       } else {
                         place = Place::beyond_int32;
                       }
                     }
                     visit(row, place, voxel);
                   }
                 });
  });
}

/// An even sample of a stream of points, in which the n-th replaces one with a chance of size / n.
class Reservoir {
 public:
  void add(const Array& positions) {
    const Array wide = packed(Context(), positions, DType::float64);
    for (std::int64_t row = 0; row < wide.rows(); ++row) {
      const double* const point = wide.data<double>() + kDims * row;
      if (!std::all_of(point, point + kDims, [](double x) { return std::isfinite(x); })) continue;
      if (seen_++ < kSampleSize) {
        values.insert(values.end(), point, point + kDims);
      } else if (const std::uint64_t slot = random_() % seen_; slot < kSampleSize) {
        std::copy_n(point, kDims, &values[kDims * slot]);
      }
    }
  }

  std::vector<double> values;

 private:
  std::uint64_t seen_ = 0;
  std::mt19937_64 random_;
};

std::optional<std::array<std::int64_t, 2>> square_of(const TileOptions& tiles,
                                                     const VoxelGrid& grid) {
  if (!tiles.size) return {};
  const auto side = [&](int axis) {
    return std::llround(std::clamp(*tiles.size / grid.voxel_size[axis], 1.0, 0x1p32));
  };
  return {{side(0), side(1)}};
}

}  // namespace

SortedPoints::SortedPoints(io::PointReader& reader, const Model& model, const VoxelGrid& grid,
                           const std::filesystem::path& output, const FileOptions& options)
    : grid_(grid), places_(output, Context().empty({0}, DType::int32)) {
  const std::vector<double> sample = copy_in(reader, model, output, options);
  std::vector<Voxel> voxels(sample.size() / kDims);
  locate(
      packed(Context(), Array::borrow(sample.data(), {std::ssize(voxels), kDims}), position_dtype_),
      grid_, [&](std::int64_t row, Place /*place*/, const Voxel& voxel) { voxels[row] = voxel; });
  partition_ =
      Partition(std::move(voxels), {summary_.points, options.tiles.most_points / kBlocksInTile,
                                    square_of(options.tiles, grid_)});
  for (std::int64_t index = 0; index < piece_count(); ++index) {
    options.progress("sorting", piece(index).begin, count());
    sort(piece(index));
  }
}

std::vector<double> SortedPoints::copy_in(io::PointReader& reader, const Model& model,
                                          const std::filesystem::path& output,
                                          const FileOptions& options) {
  const std::vector<Port>& ports = model.info().inputs;
  positions_ = std::ranges::find(ports, PortKind::points, &Port::kind) - ports.begin();
  Reservoir sample;
  for (bool has_more = true; has_more;) {
    options.progress("reading", count(), reader.count().value_or(0));
    const io::PointCloud cloud = reader.read(kPieceRows);
    const Rows rows{count(), count() + cloud.positions.rows()};
    const std::vector<Array> arrays = model::point_arrays(model, cloud);
    for (std::size_t i = 0; i < arrays.size(); ++i) {
      if (i == inputs_.size()) inputs_.emplace_back(output, arrays[i]);
      inputs_[i].write(rows, arrays[i]);
    }
    if (cloud.positions.dtype() == DType::float64 && !reader.can_narrow(cloud)) {
      position_dtype_ = DType::float64;
    }
    sample.add(cloud.positions);
    summary_ = io::summarize(cloud, summary_);
    has_more = rows.count() == kPieceRows;
  }
  return std::move(sample.values);
}

void SortedPoints::sort(Rows piece) {
  const std::vector<Array> arrays = read({&piece, 1});
  const auto nowhere = static_cast<std::int32_t>(partition_.block_count());
  std::vector<std::int32_t> blocks(piece.count());
  locate(arrays[positions_], grid_, [&](std::int64_t row, Place place, const Voxel& voxel) {
    blocks[row] = place == Place::voxel        ? partition_.block_of(voxel)
                  : place == Place::not_finite ? nowhere
                                               : -1;
  });
  if (const auto far = std::ranges::find(blocks, -1); far != blocks.end()) {
    fail<ValueError>("voxelize", "point ", piece.begin + (far - blocks.begin()),
                     " gives a coordinate that does not fit int32");
  }

  std::vector<std::int32_t>& starts = starts_.emplace_back(nowhere + 2);
  for (const std::int32_t block : blocks) ++starts[block + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<std::int32_t> next = starts;
  std::vector<std::int32_t> order(blocks.size());
  const Array places = places_.empty(piece.count());
  for (std::int32_t row = 0; row < piece.count(); ++row) {
    order[places.data<std::int32_t>()[row] = next[blocks[row]]++] = row;
  }
  places_.write(piece, places);
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    inputs_[i].write(piece, take_rows(arrays[i], order));
  }
}

std::vector<Rows> SortedPoints::rows_of(Rows blocks) const {
  std::vector<Rows> parts;
  for (std::int64_t index = 0; index < piece_count(); ++index) {
    const std::int64_t first = piece(index).begin;
    parts.push_back({first + starts_[index][blocks.begin], first + starts_[index][blocks.end]});
  }
  return parts;
}

std::vector<Array> SortedPoints::read(std::span<const Rows> parts) const {
  std::vector<Array> arrays;
  arrays.reserve(inputs_.size());
  for (const ScratchRows& input : inputs_) arrays.push_back(input.read(parts));
  arrays[positions_] = packed(Context(), arrays[positions_], position_dtype_);
  return arrays;
}

Array SortedPoints::unsorted(Rows piece, const Array& values) const {
  return take_rows(values, places_.read(piece).span<std::int32_t>());
}

}  // namespace voxlace::tiling
