#pragma once

#include <cstdint>
#include <valarray>
#include <vector>

#include "voxlace/linear_map.h"

namespace voxlace::linear {

/// A number for each of a problem's systems.
using PerSystem = std::valarray<double>;

/// How a problem falls into systems that do not touch one another, such as the columns of `b` or
/// the items of a batch. Each is solved at its own scale. By default there is one.
struct Systems {
  /// An array as (items, rows, columns). An item's column is in system
  /// `first + item * columns + column`.
  struct Split {
    std::int64_t first = 0;
    std::int64_t items = 1;
    std::int64_t columns = 1;
  };

  /// One for all arrays of a list, or one for each.
  std::vector<Split> splits{{}};

  [[nodiscard]] const Split& of_part(std::size_t part) const {
    return splits[splits.size() == 1 ? 0 : part];
  }
  [[nodiscard]] std::size_t count() const {
    const Split& last = splits.back();
    return static_cast<std::size_t>(last.first + last.items * last.columns);
  }
};

/// The arrays, and their leading and trailing axes, that none of `maps` mixes. All have the same
/// types. They may be opaque, so this asks them for a few products; none if they act on one vector.
[[nodiscard]] Systems independent_systems(const Context& ctx, const std::vector<LinearMap>& maps,
                                          bool are_symmetric);

}  // namespace voxlace::linear
