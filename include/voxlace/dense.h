#pragma once

#include <cstdint>
#include <optional>

#include "voxlace/tensor.h"

namespace voxlace {

/// A box of cells in every batch item. Dense arrays over it are (batch_size, *shape, C).
struct DenseGrid {
  std::int64_t batch_size = 0;
  /// The cell at index 0. A grid that names it is a window, and leaves out the cells around it.
  /// Left empty, the grid starts at 0 and a cell outside it is a fault, as a later batch item is.
  Axes origin{};
  Axes shape = 0;
};

/// The smallest grid that holds `set` and starts at 0, or below on an axis with negative cells.
/// Waits for the device.
[[nodiscard]] DenseGrid enclosing_grid(const Context& ctx, const CoordinateSet& set);

/// The parts of a grid that a caller has chosen.
struct GridChoice {
  std::optional<std::int64_t> batch_size{};
  std::optional<Axes> origin{};
  std::optional<Axes> shape{};
};

/// The grid, spelled out. A chosen shape has no origin by default; with none, the grid ends where
/// `enclosing_grid` does. Waits for the device unless shape and batch size are both chosen.
[[nodiscard]] DenseGrid choose_grid(const Context& ctx, const CoordinateSet& set,
                                    const GridChoice& choice);

/// The grid of a dense (B, *shape, C) array.
[[nodiscard]] DenseGrid grid_of(const Array& dense, const Axes& origin = 0);

/// Reads each row of `set` from the grid's cells, flattened; a row outside a window reads zeros.
[[nodiscard]] RowMap dense_map(const Context& ctx, const CoordinateSet& set, const DenseGrid& grid);

/// The cells of `dense`, (B, *shape, C), with a channel that is not zero. Waits for the device.
[[nodiscard]] CoordinateSet occupied_cells(const Context& ctx, const Array& dense,
                                           const Axes& origin = 0, const Axes& stride = 1);

/// (batch_size, *shape, C), with zeros in empty cells.
[[nodiscard]] Array to_dense(const Context& ctx, const SparseTensor& x, const DenseGrid& grid);
[[nodiscard]] SparseTensor from_dense(const Context& ctx, const Array& dense,
                                      const Axes& origin = 0, const Axes& stride = 1);

}  // namespace voxlace
