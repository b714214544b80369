#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "voxlace/coordinates.h"

// Operators on cells alone. The sets that they make are in ascending order.

namespace voxlace {

/// Pads a new set to this many rows, and lets its builder return without waiting for the device;
/// see OnFault. Left out, the set is exact-sized.
using Capacity = std::optional<std::int64_t>;

/// Rows of cells that may repeat: a set, or plain coordinates at stride 1.
class CellList {
 public:
  /// `coords` is (N, 1 + D) of any integer type; `active_rows` is as in SetOptions.
  CellList(Array coords, Array active_rows = {})  // NOLINT(google-explicit-constructor)
      : coords_(std::move(coords)), active_rows_(std::move(active_rows)) {}
  CellList(const CoordinateSet& set)  // NOLINT(google-explicit-constructor)
      : coords_(set.coords()), set_(set) {}

  [[nodiscard]] const Array& coords() const { return coords_; }
  [[nodiscard]] const Array& active_rows() const { return active_rows_; }
  [[nodiscard]] const std::optional<CoordinateSet>& set() const { return set_; }

 private:
  Array coords_;
  Array active_rows_;
  std::optional<CoordinateSet> set_;
};

/// The cells that are in either list, and in both. The lists need one stride.
[[nodiscard]] CoordinateSet union_coords(const Context& ctx, const CellList& lhs,
                                         const CellList& rhs, Capacity capacity = {});
[[nodiscard]] CoordinateSet intersection_coords(const Context& ctx, const CellList& lhs,
                                                const CellList& rhs, Capacity capacity = {});

/// uint8 (M,): 1 where `lookup_coords` finds the query, else 0.
[[nodiscard]] Array contains_coords(const Context& ctx, const CoordinateSet& set,
                                    const Array& queries, const Array& active_rows = {});

/// The distinct floor(cell / stride), at the list's stride times `stride`.
[[nodiscard]] CoordinateSet downsample_coords(const Context& ctx, const CellList& cells,
                                              const Axes& stride = 2, Capacity capacity = {});

/// int32 (N,): the rows by batch index, then along the Z curve, on which x is the lowest bit and
/// negative values come first. Equal cells keep their order, and padding rows come last. Waits for
/// the device unless `cells` is a set.
[[nodiscard]] Array morton_order(const Context& ctx, const CellList& cells);

/// One level of an octree. Child (x, y, z, w), each 0 or 1, has the index x + 2y + 4z + 8w.
struct Occupancy {
  CoordinateSet parents;
  /// int32, one for each row of `parents`, with a bit for each child that exists. 0 in padding.
  Array occupancy;
};

/// `downsample_coords` by 2, and which children each parent has.
[[nodiscard]] Occupancy occupancy_downsample(const Context& ctx, const CellList& cells,
                                             Capacity capacity = {});

struct OccupancyExpansion {
  CoordinateSet children;
  /// int32, one for each row of `children`; -1 in padding.
  Array parent_rows;
  Array child_indices;
};

/// The reverse of `occupancy_downsample`, at half the stride of `parents`, which must be even.
/// `occupancy` is (rows,) of any integer type.
[[nodiscard]] OccupancyExpansion occupancy_expand(const Context& ctx, const CoordinateSet& parents,
                                                  const Array& occupancy, Capacity capacity = {});

}  // namespace voxlace
