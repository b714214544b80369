#pragma once

#include <cstdint>
#include <memory>

#include "voxlace/axes.h"
#include "voxlace/context.h"

namespace voxlace {

struct SetOptions {
  /// The size of a cell in cells of the finest level.
  Axes stride = 1;
  /// int32 of shape (1,): only that many leading rows are real. Left out, all are.
  Array active_rows{};
  /// Whether to wait for the device and throw on bad rows at once. If not, see OnFault.
  bool wait = true;
};

/// Unique lattice cells (batch, x, y, ...) in a fixed row order, with an index for finding them.
/// Immutable; copies share everything.
class CoordinateSet {
 public:
  struct Data;

  /// Copies `coords`: (N, 1 + D) of any integer type, D from 2 to 4. A duplicate, a negative batch
  /// index or a value beyond int32 is a ValueError that names its row.
  CoordinateSet(const Context& ctx, const Array& coords, const SetOptions& options = {});
  explicit CoordinateSet(std::shared_ptr<const Data> data) : data_(std::move(data)) {}

  /// Packed int32 of shape (rows, 1 + dims), not to be written.
  [[nodiscard]] const Array& coords() const;
  /// Rows in `coords`, padding included.
  [[nodiscard]] std::int64_t rows() const { return coords().rows(); }
  [[nodiscard]] int dims() const { return static_cast<int>(coords().cols()) - 1; }
  [[nodiscard]] Device device() const { return coords().device(); }
  /// One value for each axis.
  [[nodiscard]] const Axes& stride() const;

  /// Whether the count of real rows is held on the device, so that padding may follow them.
  [[nodiscard]] bool is_padded() const;
  /// That count as int32 of shape (1,) on the device; `rows` if the set is not padded.
  [[nodiscard]] Array active_rows(const Context& ctx) const;
  /// That count on the host, after `check`.
  [[nodiscard]] std::int64_t count(const Context& ctx) const;

  /// Throws what was found without waiting, in this set or one that it was derived from: a bad
  /// row, or more rows than the capacity. The fault of a call that read the set is thrown once.
  /// Waits only if there is something to read.
  void check(const Context& ctx) const;

  [[nodiscard]] const Data& data() const { return *data_; }
  [[nodiscard]] const std::shared_ptr<const Data>& shared_data() const { return data_; }

  /// Identity, not contents.
  friend bool operator==(const CoordinateSet&, const CoordinateSet&) = default;

 private:
  std::shared_ptr<const Data> data_;
};

/// For each row of `queries`, (M, 1 + D) of any integer type, its row in `set` or -1. Queries may
/// repeat; those past `active_rows` get -1.
[[nodiscard]] Array lookup_coords(const Context& ctx, const CoordinateSet& set,
                                  const Array& queries, const Array& active_rows = {});

/// A set, and for each row that it was made from, the row that it became or -1.
struct MergedCells {
  CoordinateSet set;
  Array inverse;
};

/// The distinct rows of `coords` in order of first appearance. Waits for the device.
[[nodiscard]] MergedCells merge_duplicates(const Context& ctx, const Array& coords,
                                           const SetOptions& options = {});

}  // namespace voxlace
