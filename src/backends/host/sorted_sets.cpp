#include "backends/host/sorted_sets.h"

#include <algorithm>
#include <limits>
#include <mutex>
#include <numeric>

#include "core/parallel.h"

namespace voxlace::host {
namespace {

struct Box {
  std::int64_t cells = 0;
  Cell lowest{};
  Cell highest{};

  Box() {
    std::ranges::fill(lowest.at, std::numeric_limits<std::int32_t>::max());
    std::ranges::fill(highest.at, std::numeric_limits<std::int32_t>::min());
  }

  void include(std::int64_t count, const Cell& low, const Cell& high) {
    cells += count;
    for (int i = 0; i < kMaxWidth; ++i) {
      lowest.at[i] = std::min(lowest.at[i], low.at[i]);
      highest.at[i] = std::max(highest.at[i], high.at[i]);
    }
  }
};

void measure_box(CoordinateSet::Data& set) {
  const CellRows cells(set.coords);
  std::mutex mutex;
  Box all;
  parallel_for(set.coords.rows(), 16384, [&](std::int64_t begin, std::int64_t end) {
    Box piece;
    for (std::int64_t row = begin; row < end; ++row) {
      if (const Cell cell = cells[row]; cell.is_present()) piece.include(1, cell, cell);
    }
    const std::scoped_lock lock(mutex);
    all.include(piece.cells, piece.lowest, piece.highest);
  });
  set.present = all.cells;
  set.lowest = all.cells > 0 ? all.lowest : Cell{};
  set.highest = all.cells > 0 ? all.highest : Cell{};
}

}  // namespace

CoordinateSet::Data sorted_set(const Context& ctx, std::int64_t count, std::int64_t width,
                               const FaultLog& log) {
  log.faults().words[Faults::kDistinctWord] = static_cast<std::uint32_t>(count - 1);
  const std::int64_t rows = log.capacity() ? *log.capacity() : log.check(ctx);
  CoordinateSet::Data set{.coords = ctx.empty({rows, width}, DType::int32),
                          .index = ctx.empty({rows}, DType::int32),
                          .present = std::min(count, rows)};
  std::iota(set.index.data<std::int32_t>(), set.index.data<std::int32_t>() + rows, 0);
  if (log.capacity()) {
    set.active_rows = ctx.empty({1}, DType::int32);
    *set.active_rows.data<std::int32_t>() = static_cast<std::int32_t>(set.present);
  }
  const CellRows cells(set.coords);
  for (std::int64_t row = set.present; row < rows; ++row) cells.store(row, Cell::absent());
  return set;
}

std::vector<std::uint8_t> SortedSetKernels::arrange(const Context& ctx,
                                                    CoordinateSet::Data& set) const {
  measure_box(set);
  set.index = ctx.empty({set.coords.rows()}, DType::int32);
  std::vector<std::uint8_t> repeats(static_cast<std::size_t>(set.present));
  sort(ctx, set, set.index.data<std::int32_t>(), repeats.data());
  return repeats;
}

void SortedSetKernels::index(const Context& ctx, CoordinateSet::Data& set, Faults faults) const {
  const std::vector<std::uint8_t> repeats = arrange(ctx, set);
  auto* rows = set.index.data<std::int32_t>();
  for (std::size_t position = 0; position < repeats.size(); ++position) {
    if (repeats[position] != 0) faults.report(Fault::duplicate, rows[position]);
  }
  const CellRows cells(set.coords);
  for (std::int64_t row = 0, position = set.present; position < set.coords.rows(); ++row) {
    if (!cells[row].is_present()) rows[position++] = static_cast<std::int32_t>(row);
  }
}

CoordinateSet::Data SortedSetKernels::distinct(const Context& ctx, const Array& cells,
                                               const FaultLog& log, const Array& inverse) const {
  CoordinateSet::Data all{.coords = cells};
  const std::vector<std::uint8_t> repeats = arrange(ctx, all);
  CoordinateSet::Data set = sorted_set(ctx, std::ranges::count(repeats, 0), cells.cols(), log);
  set.lowest = all.lowest;
  set.highest = all.highest;
  const std::int64_t rows = set.coords.rows();

  const CellRows source(cells);
  const CellRows target(set.coords);
  const auto* order = all.index.data<std::int32_t>();
  auto* row_of = inverse.data<std::int32_t>();
  std::fill_n(row_of, inverse.size(), -1);
  std::int32_t row = -1;
  for (std::size_t position = 0; position < repeats.size(); ++position) {
    row += 1 - repeats[position];
    if (row == rows) break;
    target.store(row, source[order[position]]);
    if (row_of != nullptr) row_of[order[position]] = row;
  }
  return set;
}

}  // namespace voxlace::host
