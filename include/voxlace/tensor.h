#pragma once

#include <cstdint>
#include <optional>

#include "voxlace/manager.h"
#include "voxlace/rows.h"

namespace voxlace {

struct TensorOptions {
  Axes stride = 1;
  Array active_rows{};
  /// The manager to join; a new one if left out.
  std::optional<CoordinateManager> manager{};
  /// How the features of duplicate rows combine; without it a duplicate is an error.
  std::optional<Reduction> reduce{};
};

/// One row of features for each cell of a coordinate set.
class SparseTensor {
 public:
  /// `feats` is (N, C) of a float type on the device of `coords`. Waits for the device.
  SparseTensor(const Context& ctx, const Array& coords, const Array& feats,
               const TensorOptions& options = {});
  /// Features on a set that exists, which joins `manager` if it has not yet.
  SparseTensor(const CoordinateSet& set, Array feats, CoordinateManager manager = {});

  [[nodiscard]] const CoordinateSet& set() const { return set_; }
  [[nodiscard]] const Array& coords() const { return set_.coords(); }
  [[nodiscard]] const Array& feats() const { return feats_; }
  [[nodiscard]] const Axes& stride() const { return set_.stride(); }
  [[nodiscard]] std::int64_t channels() const { return feats_.cols(); }
  [[nodiscard]] const CoordinateManager& coord_manager() const { return manager_; }
  [[nodiscard]] const CoordinateMapKey& coord_key() const { return key_; }

  /// The same cells with other features.
  [[nodiscard]] SparseTensor replace(Array feats) const {
    return {set_, std::move(feats), manager_};
  }

 private:
  CoordinateSet set_;
  Array feats_;
  CoordinateManager manager_;
  CoordinateMapKey key_;
};

/// The map through which the rows that were merged read their set.
[[nodiscard]] RowMap row_map_of(const MergedCells& merged);

/// Throws unless `feats` could be the features of `set`: float, (rows, C), on the same device.
void check_features(const CoordinateSet& set, const Array& feats,
                    std::string_view where = "SparseTensor");

}  // namespace voxlace
