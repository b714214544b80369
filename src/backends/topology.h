#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "backends/cell.h"
#include "backends/fault_log.h"
#include "voxlace/relation.h"

// What coordinate sets and relations hold, for the operators that make them and the kernels that
// read them.

namespace voxlace {

struct SetState;  // coords/set_state.h
[[nodiscard]] std::shared_ptr<SetState> make_set_state();

struct CoordinateSet::Data {
  /// Padding rows hold the absent cell, so that kernels need no count.
  Array coords{};
  /// Defined if the set is padded.
  Array active_rows{};
  Axes stride{};
  /// On the host, every row in ascending order of its cell. On a GPU, a hash table of rows.
  Array index{};
  /// On the host only: the rows that are present, and the corners of their bounding box.
  std::int64_t present = 0;
  Cell lowest{};
  Cell highest{};
  /// Not yet read: of this set and of those that it was derived from.
  FaultLogs logs{};
  std::shared_ptr<SetState> state = make_set_state();
};

/// A relation's edges in the form that one device's kernels like best.
struct EdgeLayout {
  virtual ~EdgeLayout() = default;
  [[nodiscard]] virtual std::size_t bytes() const = 0;
};

struct KernelRelation::Data {
  CoordinateSet fine;
  CoordinateSet coarse;
  KernelSpec spec;
  std::vector<std::int32_t> offsets;
  int taps = 0;
  /// Both sides are one set and tap K - 1 - t is tap t reversed, so one direction gives the other.
  bool is_symmetric = false;
  /// It refers to neither set, so a manager can keep it without keeping them.
  std::shared_ptr<EdgeLayout> layout{};
};

}  // namespace voxlace
