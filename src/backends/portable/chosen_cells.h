#pragma once

#include <cstdint>

#include "backends/portable/lattice.h"

// Keeping some cells of a list, and closing the gaps.

namespace voxlace::portable {

struct MarkedCells {
  CellRows source;
  IntegerView marks;
  std::int64_t dropped;
  CellRows cells;

  VOXLACE_HD void operator()(std::int64_t row) const {
    const Cell cell = source[row];
    cells.store(row, marks(row) != dropped ? cell : Cell::absent());
  }
};

struct CellsWithin {
  CellRows source;
  Cell lowest;
  Cell highest;
  CellRows cells;

  VOXLACE_HD void operator()(std::int64_t row) const {
    const Cell cell = source[row];
    bool inside = true;
    VOXLACE_UNROLL
    for (int i = 1; i < kMaxWidth; ++i)
      inside = inside && lowest.at[i] <= cell.at[i] && cell.at[i] <= highest.at[i];
    cells.store(row, inside ? cell : Cell::absent());
  }
};

struct TakenCells {
  CellRows source;
  std::int64_t source_rows;
  IntegerView rows;
  Faults faults;
  CellRows cells;
  std::int32_t* origins;

  VOXLACE_HD void operator()(std::int64_t i) const {
    const std::int64_t row = rows(i);
    const Cell cell = row >= 0 && row < source_rows ? source[row] : Cell::absent();
    if (!cell.is_present()) faults.report(Fault::no_such_row, i);
    cells.store(i, cell);
    origins[i] = cell.is_present() ? static_cast<std::int32_t>(row) : -1;
  }
};

/// Runs for one index past the rows, so that the scan ends in the total.
struct CountPresent {
  CellRows cells;
  std::int64_t rows;
  std::int64_t* counts;

  VOXLACE_HD void operator()(std::int64_t row) const {
    counts[row] = row < rows && cells[row].is_present() ? 1 : 0;
  }
};

struct LogTotal {
  const std::int64_t* total;
  Faults faults;

  VOXLACE_HD void operator()(std::int64_t /*once*/) const {
    faults.words[Faults::kDistinctWord] = static_cast<std::uint32_t>(*total - 1);
  }
};

/// Index i moves cell i to its rank, and pads row i of the result if no cell lands there.
struct CloseGaps {
  CellRows source;
  std::int64_t source_rows;
  const std::int64_t* ranks;
  const std::int32_t* rows;
  CellRows kept;
  std::int64_t kept_rows;
  std::int32_t* origins;
  std::int32_t* active_rows;

  VOXLACE_HD void operator()(std::int64_t i) const {
    const std::int64_t count = ranks[source_rows] < kept_rows ? ranks[source_rows] : kept_rows;
    if (i == 0 && active_rows != nullptr) *active_rows = static_cast<std::int32_t>(count);
    if (i >= count && i < kept_rows) {
      kept.store(i, Cell::absent());
      origins[i] = -1;
    }
    if (i < source_rows && ranks[i] < ranks[i + 1] && ranks[i] < count) {
      kept.store(ranks[i], source[i]);
      origins[ranks[i]] = rows != nullptr ? rows[i] : static_cast<std::int32_t>(i);
    }
  }
};

struct FoundRows {
  const std::int32_t* rows;
  std::uint8_t* out;

  VOXLACE_HD void operator()(std::int64_t i) const { out[i] = rows[i] >= 0 ? 1 : 0; }
};

struct LeadWithBatch {
  IntegerView coords;
  std::int64_t batch;
  std::int64_t* out;
  int width;

  VOXLACE_HD void operator()(std::int64_t row) const {
    std::int64_t values[kMaxDims];
    coords.read(row, width - 1, values);
    out[row * width] = batch;
    VOXLACE_UNROLL
    for (int i = 1; i < kMaxWidth; ++i) {
      if (i < width) out[row * width + i] = values[i - 1];
    }
  }
};

}  // namespace voxlace::portable
