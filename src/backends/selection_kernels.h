#pragma once

#include <cstdint>

#include "backends/backend.h"

// The kernels behind sets.h and selection.h. The rules of backend.h apply.

namespace voxlace {

struct SelectionKernels : Kernels {
  // These write cells, as CellKernels do.

  /// `source[i]` where `marks[i]`, of any integer type and stride, is not `dropped`.
  virtual void marked(const Context& ctx, const Array& source, const Array& marks,
                      std::int64_t dropped, const Array& cells) const = 0;
  /// `source[i]` where it lies between the corners, both included.
  virtual void within(const Context& ctx, const Array& source, const Axes& lowest,
                      const Axes& highest, const Array& cells) const = 0;
  /// `source[rows[i]]`, for `rows` of any integer type and stride. `origins` gets them as int32,
  /// with -1 for an absent cell.
  virtual void taken(const Context& ctx, const Array& source, const Array& rows, Faults faults,
                     const Array& cells, const Array& origins) const = 0;
  /// Row `i * 2^D + j` is child j of `parents[i]`. `occupancy` has any integer type and stride.
  virtual void children(const Context& ctx, const Array& parents, const Array& occupancy,
                        Faults faults, const Array& cells) const = 0;

  /// The present `cells` in their order, as a set that has no index yet, and in `origins` each
  /// one's entry in int32 `rows`, or its position if that is left out. Waits as `distinct` does.
  [[nodiscard]] virtual CoordinateSet::Data compact(const Context& ctx, const Array& cells,
                                                    const Array& rows, const FaultLog& log,
                                                    Array& origins) const = 0;

  /// Each cell's index among its parent's children, or -1.
  virtual void child_indices(const Context& ctx, const Array& cells, const Array& out) const = 0;
  /// Sets each cell's bit in `occupancy[parent_rows[i]]`.
  virtual void mark_children(const Context& ctx, const Array& cells, const Array& parent_rows,
                             const Array& occupancy) const = 0;
  /// uint8: whether each of the int32 `rows` is not -1.
  virtual void found(const Context& ctx, const Array& rows, const Array& out) const = 0;
  /// Row i of int64 `out` is `batch`, then row i of `coords`, of any integer type and strides.
  virtual void lead_with_batch(const Context& ctx, const Array& coords, std::int64_t batch,
                               const Array& out) const = 0;

  // These return the rows of `cells` in a stable order: by batch index, with absent cells last.

  [[nodiscard]] virtual Array morton_order(const Context& ctx, const Array& cells) const = 0;
  /// Then by ascending `scores`, (N, 1) of float32 or float64. The first `items` + 1 entries of
  /// `starts` become the positions at which items 0 to `items` begin.
  [[nodiscard]] virtual Array score_order(const Context& ctx, const Array& cells,
                                          const Array& scores, std::int64_t items,
                                          Array& starts) const = 0;
};

}  // namespace voxlace
