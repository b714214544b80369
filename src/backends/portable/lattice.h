#pragma once

#include <cstdint>
#include <type_traits>

#include "backends/cell.h"
#include "backends/fault_log.h"
#include "voxlace/dense.h"

// Cells from a caller's integers, from other cells, and from a dense grid.

namespace voxlace::portable {

/// A caller's integers, of any type and strides.
struct IntegerView {
  const void* data;
  DType dtype;
  std::int64_t row_step;
  std::int64_t col_step;

  explicit IntegerView(const Array& array)
      : data(array.address()),
        dtype(array.dtype()),
        row_step(array.strides()[0]),
        col_step(array.strides()[1]) {}

  /// The first `count` values of a row, and zeros after them.
  template <int Size>
  VOXLACE_HD void read(std::int64_t row, int count, std::int64_t (&values)[Size]) const {
    switch (dtype) {
      case DType::int8:
        return read_as<std::int8_t>(row, count, values);
      case DType::int16:
        return read_as<std::int16_t>(row, count, values);
      case DType::int32:
        return read_as<std::int32_t>(row, count, values);
      case DType::uint8:
        return read_as<std::uint8_t>(row, count, values);
      case DType::uint16:
        return read_as<std::uint16_t>(row, count, values);
      case DType::uint32:
        return read_as<std::uint32_t>(row, count, values);
      case DType::uint64:
        return read_as<std::uint64_t>(row, count, values);
      default:
        return read_as<std::int64_t>(row, count, values);
    }
  }

  VOXLACE_HD std::int64_t operator()(std::int64_t row, int col = 0) const {
    std::int64_t value[1];
    IntegerView column = *this;
    column.row_step = 1;
    column.read(row * row_step + col * col_step, 1, value);
    return value[0];
  }

 private:
  template <class T, int Size>
  VOXLACE_HD void read_as(std::int64_t row, int count, std::int64_t (&values)[Size]) const {
    VOXLACE_UNROLL
    for (int i = 0; i < Size; ++i) {
      const T value = i < count ? static_cast<const T*>(data)[row * row_step + i * col_step] : 0;
      values[i] = static_cast<std::int64_t>(value);  // NOLINT(bugprone-signed-char-misuse)
      if (std::is_same_v<T, std::uint64_t> && values[i] < 0) values[i] = INT64_MAX;
    }
  }
};

/// How many leading rows of `rows` are real.
struct ActiveRows {
  const std::int32_t* given;
  std::int64_t rows;

  [[nodiscard]] VOXLACE_HD std::int64_t count(Faults faults) const {
    if (given == nullptr) return rows;
    if (*given >= 0 && *given <= rows) return *given;
    faults.report(Fault::active_rows, rows);
    return 0;
  }
};

/// Whether a cell made from input `row` may be kept; reports why not.
VOXLACE_HD inline bool accept(std::int64_t batch, bool fits, Faults faults, std::int64_t row) {
  if (!fits || !fits_int32(batch)) {
    faults.report(Fault::beyond_int32, row);
    return false;
  }
  if (batch < 0) faults.report(Fault::negative_batch, row);
  return batch >= 0;
}

/// Runs for one index past the rows, which writes the count even if there are none.
struct LoadCells {
  IntegerView coords;
  ActiveRows active;
  Faults faults;
  CellRows cells;
  std::int32_t* count;

  VOXLACE_HD void operator()(std::int64_t row) const {
    const std::int64_t real = active.count(faults);
    if (row == active.rows) {
      if (count != nullptr) *count = static_cast<std::int32_t>(real);
      return;
    }
    cells.store(row, row < real ? load(row) : Cell::absent());
  }

  [[nodiscard]] VOXLACE_HD Cell load(std::int64_t row) const {
    std::int64_t values[kMaxWidth];
    coords.read(row, cells.width, values);
    Cell cell;
    bool fits = true;
    VOXLACE_UNROLL
    for (int i = 0; i < kMaxWidth; ++i) {
      fits &= fits_int32(values[i]);
      cell.at[i] = static_cast<std::int32_t>(values[i]);
    }
    return accept(cell.at[0], fits, faults, row) ? cell : Cell::absent();
  }
};

struct FirstMembers {
  const std::int32_t* starts;
  const std::int32_t* entries;
  std::int64_t* ranks;

  [[nodiscard]] VOXLACE_HD bool exists(std::int64_t group) const {
    return starts[group] < starts[group + 1];
  }
  [[nodiscard]] VOXLACE_HD std::int32_t row(std::int64_t group) const {
    return entries[starts[group]];
  }
};

struct MarkFirstMembers {
  FirstMembers first;

  VOXLACE_HD void operator()(std::int64_t group) const {
    if (first.exists(group)) first.ranks[first.row(group)] = 1;
  }
};

struct CopyFirstMembers {
  FirstMembers first;
  CellRows cells;
  CellRows firsts;

  VOXLACE_HD void operator()(std::int64_t group) const {
    if (first.exists(group)) firsts.store(first.ranks[first.row(group)], cells[first.row(group)]);
  }
};

struct ParentCells {
  CellRows fine;
  Cell stride;
  CellRows cells;

  VOXLACE_HD void operator()(std::int64_t row) const {
    Cell cell = fine[row];
    VOXLACE_UNROLL
    for (int i = 1; i < kMaxWidth; ++i) cell.at[i] = divided(cell.at[i], stride.at[i]);
    cells.store(row, cell);
  }
};

struct ReachedCells {
  CellRows source;
  std::int64_t source_rows;
  TapGroup taps;
  bool is_bounded;
  Cell lower;
  Cell upper;
  Faults faults;
  CellRows cells;

  VOXLACE_HD void operator()(std::int64_t row) const {
    const Cell from = source[row];
    for (int tap = 0; tap < taps.count; ++tap) {
      Cell to;
      const Reach reach = taps.reach(from, taps.shift[tap], to);
      // A site beyond int32 is outside any bounds, so with bounds it is merely left out.
      if (reach == Reach::beyond_int32 && !is_bounded) faults.report(Fault::beyond_int32, row);
      const bool keep = reach == Reach::site && (!is_bounded || within_bounds(to));
      cells.store((taps.first + tap) * source_rows + row, keep ? to : Cell::absent());
    }
  }

  [[nodiscard]] VOXLACE_HD bool within_bounds(const Cell& cell) const {
    bool inside = true;
    VOXLACE_UNROLL
    for (int i = 1; i < kMaxWidth; ++i)
      inside = inside && lower.at[i] <= cell.at[i] && cell.at[i] < upper.at[i];
    return inside;
  }
};

/// A DenseGrid with the batch as its first axis.
struct GridBox {
  Cell origin;
  Cell extent;

  explicit GridBox(const DenseGrid& grid)
      : origin(Cell::from_axes(grid.origin, 0)), extent(Cell::from_axes(grid.shape, 1)) {
    extent.at[0] = static_cast<std::int32_t>(grid.batch_size);
  }
};

template <class T>
struct OccupiedCells {
  const T* values;
  std::int64_t channels;
  GridBox grid;
  CellRows cells;

  VOXLACE_HD void operator()(std::int64_t row) const {
    bool occupied = false;
    for (std::int64_t col = 0; col < channels && !occupied; ++col) {
      occupied = static_cast<Accumulator<T>>(values[row * channels + col]) != 0;
    }
    Cell cell;
    auto rest = static_cast<std::int32_t>(row);
    VOXLACE_UNROLL
    for (int i = kMaxWidth - 1; i >= 0; --i) {
      cell.at[i] = grid.origin.at[i] + rest % grid.extent.at[i];
      rest /= grid.extent.at[i];
    }
    cells.store(row, occupied ? cell : Cell::absent());
  }
};

struct GridRows {
  CellRows cells;
  GridBox grid;
  std::int32_t* rows;

  VOXLACE_HD void operator()(std::int64_t row) const {
    const Cell cell = cells[row];
    std::int64_t flat = 0;
    VOXLACE_UNROLL
    for (int i = 0; i < kMaxWidth; ++i) {
      const std::int64_t at = std::int64_t{cell.at[i]} - grid.origin.at[i];
      flat = flat >= 0 && at >= 0 && at < grid.extent.at[i] ? flat * grid.extent.at[i] + at : -1;
    }
    rows[row] = static_cast<std::int32_t>(flat);
  }
};

}  // namespace voxlace::portable
