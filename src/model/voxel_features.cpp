#include "voxlace/voxel_features.h"

#include <algorithm>
#include <array>
#include <vector>

#include "coords/faults.h"
#include "io/text.h"
#include "voxlace/features.h"

namespace voxlace {
namespace {

/// In the order of VoxelFeature.
constexpr std::array<std::string_view, 4> kNames{"occupancy", "offset", "offset_min", "offset_max"};

/// The last `dims` values of the first half and the first `dims` of the second are (1.., -1..).
constexpr float kSigns[2 * kMaxDims] = {1, 1, 1, 1, -1, -1, -1, -1};

std::int64_t width_of(VoxelFeature feature, int dims) {
  return feature == VoxelFeature::occupancy ? 1 : dims;
}

Array side_by_side(const Context& ctx, const std::vector<Array>& parts) {
  return parts.size() == 1 ? parts[0] : cat_channels(ctx, parts);
}

/// Each voxel's greatest offsets, then its least, from one pass over the points.
Array offset_extremes(const Context& ctx, const RowMap& voxel_of, const Array& offsets,
                      const Array& signs) {
  const Array both = elementwise(ctx, side_by_side(ctx, {offsets, offsets}), {.scale = signs});
  return elementwise(ctx, reduce_rows(ctx, voxel_of, both, Reduction::max).values,
                     {.scale = signs});
}

void check_point_feats(const Array& feats, std::int64_t points) {
  if (!is_float(feats.dtype())) {
    fail<TypeError>("voxel_features", "feats must be of a float type, but are ", feats.dtype());
  }
  if (feats.rank() != 2 || feats.rows() != points) {
    fail<ValueError>("voxel_features", "feats need a row for each of ", points,
                     " points, but have shape ", feats.shape());
  }
}

}  // namespace

VoxelFeature voxel_feature_named(std::string_view name) {
  const auto* const found = std::ranges::find(kNames, name);
  if (found == kNames.end()) {
    fail<ValueError>("voxel_features", "there is no feature ", io::in_quotes(name), ", only ",
                     io::joined(kNames));
  }
  return static_cast<VoxelFeature>(found - kNames.begin());
}

std::int64_t channels_of(std::span<const VoxelFeature> features, int dims) {
  std::int64_t channels = 0;
  for (const VoxelFeature feature : features) channels += width_of(feature, dims);
  return channels;
}

Voxels voxel_features(const Context& ctx, const Points& points, const VoxelGrid& grid,
                      std::span<const VoxelFeature> features, const Array& point_feats,
                      std::optional<std::int64_t> capacity) {
  const auto [set, inverse] = quantize_points(ctx, points, grid, {.capacity = capacity});
  const RowMap voxel_of = row_map_of({set, inverse});
  const int dims = set.dims();
  if (point_feats.defined()) check_point_feats(point_feats, inverse.rows());
  const std::int64_t given = point_feats.defined() ? point_feats.cols() : 0;
  const std::int64_t channels = channels_of(features, dims) + given;
  if (channels == 0) fail<ValueError>("voxel_features", "needs features or feats, but has neither");

  const Array signs = to_device(ctx, Array::borrow(kSigns + kMaxDims - dims, {2 * dims}));
  const auto wants = [&](VoxelFeature f) { return std::ranges::count(features, f) > 0; };
  const bool wants_extremes = wants(VoxelFeature::offset_min) || wants(VoxelFeature::offset_max);
  const Array offsets =
      wants_extremes || wants(VoxelFeature::offset) ? voxel_fractions(ctx, points, grid) : Array();
  const Array extremes = wants_extremes ? offset_extremes(ctx, voxel_of, offsets, signs) : Array();

  std::vector<Array> averaged;
  if (wants(VoxelFeature::offset)) averaged.push_back(offsets);
  if (given > 0) averaged.push_back(packed(ctx, point_feats, DType::float32));
  const Array means =
      averaged.empty()
          ? Array()
          : reduce_rows(ctx, voxel_of, side_by_side(ctx, averaged), Reduction::mean).values;

  const auto columns_of = [&](VoxelFeature feature) {
    if (feature == VoxelFeature::offset) return means.slice(1, 0, dims);
    if (feature == VoxelFeature::offset_max) return extremes.slice(1, 0, dims);
    if (feature == VoxelFeature::offset_min) return extremes.slice(1, dims, extremes.cols());
    return Array(signs.address(), DType::float32, {set.rows(), 1}, ctx.device(), signs.owner(),
                 {0, 0});
  };
  Array feats = ctx.result({set.rows(), channels}, DType::float32);
  std::int64_t filled = 0;
  const auto append = [&](const Array& part) {
    copy_into(ctx, part, feats.slice(1, filled, filled + part.cols()));
    filled += part.cols();
  };
  for (const VoxelFeature feature : features) append(columns_of(feature));
  if (given > 0) append(means.slice(1, means.cols() - given, means.cols()));
  spoil(ctx, voxel_of, feats);
  return {SparseTensor(set, std::move(feats)), inverse};
}

}  // namespace voxlace
