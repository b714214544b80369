#include "voxlace/tensor.h"

#include <utility>

#include "coords/derived_sets.h"
#include "coords/faults.h"

namespace voxlace {
namespace {

SparseTensor from_rows(const Context& ctx, const Array& coords, const Array& feats,
                       const TensorOptions& options) {
  const Checks check(ctx, "SparseTensor");
  check_coords(check, "coords", coords);
  check.features("feats", feats, coords.rows());
  const CoordinateManager manager = options.manager ? *options.manager : CoordinateManager();
  const SetOptions set_options{.stride = options.stride, .active_rows = options.active_rows};
  if (!options.reduce)
    return {manager.set(manager.insert_coords(ctx, coords, set_options)), feats, manager};
  const MergedCells merged = merge_duplicates(ctx, coords, set_options);
  return {merged.set, reduce_rows(ctx, row_map_of(merged), feats, *options.reduce).values, manager};
}

}  // namespace

RowMap row_map_of(const MergedCells& merged) {
  return {merged.inverse, merged.set.rows(), {}, shared(merged.set.data().logs)};
}

void check_features(const CoordinateSet& set, const Array& feats, std::string_view where) {
  Checks(set.device(), where).features("feats", feats, set.rows());
}

SparseTensor::SparseTensor(const Context& ctx, const Array& coords, const Array& feats,
                           const TensorOptions& options)
    : SparseTensor(from_rows(ctx, coords, feats, options)) {}

SparseTensor::SparseTensor(const CoordinateSet& set, Array feats, CoordinateManager manager)
    : set_(set), feats_(std::move(feats)), manager_(std::move(manager)) {
  check_features(set_, feats_);
  key_ = manager_.insert(set_);
}

}  // namespace voxlace
