#pragma once

#include "core/arithmetic.h"

namespace voxlace::portable {

/// The first of `low` to `high` for which `is_before` fails, as it does for all that follow.
template <class Index, class Predicate>
VOXLACE_HD Index partition_point(Index low, Index high, const Predicate& is_before) {
  while (low < high) {
    const Index middle = low + (high - low) / 2;
    if (is_before(middle)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

}  // namespace voxlace::portable
