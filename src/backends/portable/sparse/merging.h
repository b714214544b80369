#pragma once

#include <cstdint>

#include "backends/portable/sparse/entries.h"

namespace voxlace::portable {

/// Keys that put entries in row-major order, item by item. An item has one more row for its
/// padding, so that sorting leaves every item in its own nnz positions.
struct MergeKeys {
  std::int64_t height;
  std::int64_t* rows;
  std::int64_t* cols;

  VOXLACE_HD void operator()(std::int64_t at, const Entry& entry) const {
    rows[at] = entry.item * (height + 1) + (entry.is_stored ? entry.row : height);
    cols[at] = entry.col;
  }

  [[nodiscard]] VOXLACE_HD std::int64_t row(std::int64_t at) const {
    return rows[at] % (height + 1);
  }
};

struct SortedEntries {
  MergeKeys keys;
  const std::int32_t* order;
  std::int64_t nnz;
  /// By sorted position, and one more: whether an entry is the first of its kind, and after the
  /// scan how many before it are.
  std::int64_t* distinct;
};

struct MarkDistinct {
  SortedEntries sorted;

  VOXLACE_HD void operator()(std::int64_t i) const {
    const MergeKeys& keys = sorted.keys;
    const std::int32_t at = sorted.order[i];
    const bool repeats = i > 0 && keys.rows[sorted.order[i - 1]] == keys.rows[at] &&
                         keys.cols[sorted.order[i - 1]] == keys.cols[at];
    sorted.distinct[i] = !repeats && keys.row(at) < keys.height ? 1 : 0;
  }
};

struct WriteDistinct {
  SortedEntries sorted;
  Entries out;
  std::int32_t* slots;

  VOXLACE_HD void operator()(std::int64_t i) const {
    const std::int32_t at = sorted.order[i];
    const std::int64_t row = sorted.keys.row(at);
    const std::int64_t item_start = i - i % sorted.nnz;
    const std::int64_t slot = item_start + sorted.distinct[i + 1] - sorted.distinct[item_start] - 1;
    slots[at] = row < out.height ? static_cast<std::int32_t>(slot) : -1;
    if (sorted.distinct[i + 1] == sorted.distinct[i]) return;
    out.cols.set(slot, sorted.keys.cols[at]);
    if (!out.is_csr) out.rows.set(slot, row);
  }
};

/// Writes a CSR's `indptr`, or a COO's active counts.
struct CountDistinct {
  SortedEntries sorted;
  Entries out;

  VOXLACE_HD void operator()(std::int64_t i) const {
    if (!out.is_csr) {
      out.active.set(i, sorted.distinct[(i + 1) * sorted.nnz] - sorted.distinct[i * sorted.nnz]);
      return;
    }
    const auto is_above = [&](std::int64_t at) { return sorted.keys.rows[sorted.order[at]] < i; };
    out.rows.set(i, sorted.distinct[partition_point<std::int64_t>(0, sorted.nnz, is_above)]);
  }
};

}  // namespace voxlace::portable
