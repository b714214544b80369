#pragma once

#include <span>
#include <vector>

#include "backends/fault_log.h"
#include "core/checks.h"
#include "voxlace/sets.h"

namespace voxlace {

/// What a new set takes over from the cells that it is made of: their dimension and stride, and
/// faults that nobody has read yet.
class Lineage {
 public:
  /// Checks that `sources`, at least one, can be used together. `check` must name a literal.
  Lineage(const Context& ctx, const Checks& check, std::span<const CellList> sources,
          Capacity capacity);

  [[nodiscard]] const Axes& stride() const { return stride_; }
  /// For the kernels that make the new set.
  [[nodiscard]] const FaultLog& log() const { return log_; }

  /// A source as kernels take it. Bad rows go to the log.
  [[nodiscard]] Array cells(const Context& ctx, const CellList& source) const;

  /// The new set, from data that is indexed.
  [[nodiscard]] CoordinateSet finish(const Context& ctx, CoordinateSet::Data set,
                                     const Axes& stride) const;
  /// The new set of the distinct `cells`; see `SetKernels::distinct`.
  [[nodiscard]] CoordinateSet distinct(const Context& ctx, const Array& cells, const Axes& stride,
                                       const Array& inverse = {}) const;

 private:
  FaultLog log_;
  Axes stride_;
  std::vector<CoordinateSet> sets_;
};

/// Throws unless `sources`, at least one, have one device, dimension and stride, which it returns.
Axes check_alike(const Checks& check, std::span<const CellList> sources);

/// The cells of any of `lists`, and those of all of them.
[[nodiscard]] CoordinateSet union_of(const Context& ctx, const Checks& check,
                                     std::span<const CellList> lists, Capacity capacity);
[[nodiscard]] CoordinateSet intersection_of(const Context& ctx, const Checks& check,
                                            std::span<const CellList> lists, Capacity capacity);

}  // namespace voxlace
