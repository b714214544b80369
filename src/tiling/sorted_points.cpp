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

/// Each takes some 80 MB while it is sorted.
constexpr std::int64_t kPiecesAtOnce = 8;

struct Located {
  std::vector<Voxel> voxels;
  std::vector<bool> is_finite;
};

/// Uses the very arithmetic of `voxelize`, on positions without far points.
Located locate(const Array& positions, const VoxelGrid& grid) {
  Located found{std::vector<Voxel>(positions.rows()), std::vector<bool>(positions.rows())};
  visit_among<float, double>(positions.dtype(), [&]<class Real>() {
    const portable::GridPoints<Real> points(Points{positions}, grid);
    for (std::int64_t row = 0; row < positions.rows(); ++row) {
      Real u[kMaxDims];
      if (!points.locate(row, {}, u)) continue;
      found.is_finite[row] = true;
      for (int axis = 0; axis < kDims; ++axis) {
        const auto truncated = static_cast<std::int32_t>(u[axis]);
        found.voxels[row][axis] = truncated - (static_cast<Real>(truncated) > u[axis] ? 1 : 0);
      }
    }
  });
  return found;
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
  const Array sampled = Array::borrow(sample.data(), {std::ssize(sample) / kDims, kDims});
  model::FarPoints in_sample;
  const Array near =
      model::without_far_points({packed(Context(), sampled, input_dtype_)}, grid_, in_sample);
  partition_ = Partition(locate(near, grid_).voxels,
                         {summary_.points, options.tiles.most_points / kBlocksInTile,
                          square_of(options.tiles, grid_)});
  starts_.resize(piece_count());
  std::vector<model::FarPoints> far(piece_count());
  for (std::int64_t first = 0; first < piece_count(); first += kPiecesAtOnce) {
    options.progress("sorting", piece(first).begin, count());
    parallel_tasks(std::min(kPiecesAtOnce, piece_count() - first), get_num_threads(),
                   [&](std::int64_t i, int /*thread*/) {
                     starts_[first + i] = sort(piece(first + i), far[first + i]);
                   });
  }
  model::FarPoints all;
  for (const model::FarPoints& part : far) all = {all.far + part.far, all.all + part.all};
  all.check_are_strays();
}

std::vector<double> SortedPoints::copy_in(io::PointReader& reader, const Model& model,
                                          const std::filesystem::path& output,
                                          const FileOptions& options) {
  positions_ = &model::points_input(model) - model.info().inputs.data();
  Reservoir sample;
  for (bool has_more = true; has_more;) {
    options.progress("reading", count(), reader.count().value_or(0));
    const io::PointCloud cloud = reader.read(kPieceRows);
    const Rows rows{count(), count() + cloud.positions.rows()};
    has_more = rows.count() == kPieceRows;
    if (cloud.positions.dtype() == DType::float64 && !reader.can_narrow(cloud)) {
      position_dtype_ = DType::float64;
    }
    const bool is_scaled = model::units_for(cloud, options.cloud) != Units();
    input_dtype_ = is_scaled ? DType::float64 : position_dtype_;
    const std::vector<Array> arrays = model::point_arrays(model, cloud, options.cloud);
    const auto store = [&] {
      for (std::size_t i = 0; i < arrays.size(); ++i) {
        if (i == inputs_.size()) inputs_.emplace_back(output, arrays[i]);
        inputs_[i].write(rows, arrays[i]);
      }
    };
    const auto survey = [&] {
      sample.add(arrays[positions_]);
      summary_ = io::summarize(cloud, summary_);
    };
    parallel_tasks(2, get_num_threads(),
                   [&](std::int64_t task, int /*thread*/) { task == 0 ? store() : survey(); });
  }
  return std::move(sample.values);
}

std::vector<std::int32_t> SortedPoints::sort(Rows piece, model::FarPoints& far) const {
  std::vector<Array> arrays = read({&piece, 1});
  arrays[positions_] = model::without_far_points({arrays[positions_]}, grid_, far);
  const auto nowhere = static_cast<std::int32_t>(partition_.block_count());
  const Located found = locate(arrays[positions_], grid_);
  std::vector<std::int32_t> blocks = partition_.blocks_of(found.voxels);
  for (std::int64_t row = 0; row < piece.count(); ++row) {
    if (!found.is_finite[row]) blocks[row] = nowhere;
  }

  std::vector<std::int32_t> starts(nowhere + 2);
  for (const std::int32_t block : blocks) ++starts[block + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<std::int32_t> next = starts;
  std::vector<std::int32_t> order(blocks.size());
  const Array places = Context().empty({piece.count()}, DType::int32);
  for (std::int32_t row = 0; row < piece.count(); ++row) {
    order[places.data<std::int32_t>()[row] = next[blocks[row]]++] = row;
  }
  places_.write(piece, places);
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    inputs_[i].write(piece, take_rows(arrays[i], order));
  }
  return starts;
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
  for (std::size_t i = 0; i < inputs_.size(); ++i) arrays.push_back(read(parts, i));
  return arrays;
}

Array SortedPoints::read(std::span<const Rows> parts, std::size_t input) const {
  const Array values = inputs_[input].read(parts);
  return input == positions_ ? packed(Context(), values, input_dtype_) : values;
}

Array SortedPoints::unsorted(Rows piece, const Array& values) const {
  return take_rows(values, places_.read(piece).span<std::int32_t>());
}

}  // namespace voxlace::tiling
