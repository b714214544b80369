#pragma once

#include <cstdint>
#include <vector>

#include "backends/backend.h"

namespace voxlace::host {

/// Room for `count` ascending cells, as `SetKernels::distinct` makes it. The caller writes the
/// present cells and their box.
[[nodiscard]] CoordinateSet::Data sorted_set(const Context& ctx, std::int64_t count,
                                             std::int64_t width, const FaultLog& log);

/// The set kernels of both host back ends, over a sort that each brings.
struct SortedSetKernels : SetKernels {
  void index(const Context& ctx, CoordinateSet::Data& set, Faults faults) const final;
  [[nodiscard]] CoordinateSet::Data distinct(const Context& ctx, const Array& cells,
                                             const FaultLog& log, const Array& inverse) const final;

 protected:
  /// Writes the present rows of a measured set to `rows`, ordered by cell and then by row, and
  /// marks in `repeats` each position whose cell equals the one before.
  virtual void sort(const Context& ctx, const CoordinateSet::Data& set, std::int32_t* rows,
                    std::uint8_t* repeats) const = 0;

 private:
  /// Measures and indexes `set`; returns `repeats`.
  std::vector<std::uint8_t> arrange(const Context& ctx, CoordinateSet::Data& set) const;
};

}  // namespace voxlace::host
