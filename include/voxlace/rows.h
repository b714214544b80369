#pragma once

#include <cstdint>
#include <memory>

#include "voxlace/context.h"

namespace voxlace {

struct UnreadFaults;

/// A linear map from source rows to target rows, given by what each target row reads.
struct RowMap {
  /// int32, (M,) or (M, J). An entry outside [0, source_rows) reads zeros.
  Array index;
  std::int64_t source_rows = 0;
  /// Optional float factors, shaped like `index`.
  Array weights{};
  /// Of the calls that made `index` without waiting. Features that pass through it share them.
  std::shared_ptr<const UnreadFaults> faults{};

  /// Throws those faults. Waits only if there is something to read.
  void check(const Context& ctx) const;
};

enum class Reduction : std::uint8_t { sum, mean, max, first };

/// out[m] = sum over j of weights[m, j] * values[index[m, j]], for float (source_rows, C) values.
[[nodiscard]] Array gather_rows(const Context& ctx, const RowMap& map, const Array& values);

struct ReducedRows {
  /// (source_rows, C); zeros in a row that nothing names.
  Array values;
  /// For `max` and `first`: int32 (source_rows, C), the row that each value came from or -1.
  Array winners;
};

/// Combines the rows of float (M, C) `values` that name the same source row, in row order. With
/// `sum` this is the transpose of `gather_rows`, and only `sum` takes weights. Ties in `max` go to
/// the lowest row, and NaN wins.
[[nodiscard]] ReducedRows reduce_rows(const Context& ctx, const RowMap& map, const Array& values,
                                      Reduction reduction = Reduction::sum);

}  // namespace voxlace
