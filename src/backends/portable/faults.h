#pragma once

#include <cmath>
#include <cstdint>

#include "backends/fault_kernels.h"
#include "backends/portable/lattice.h"

namespace voxlace::portable {

/// As many logs as one launch reads.
struct LogGroup {
  static constexpr int kSize = 8;

  int count = 0;
  const std::uint32_t* words[kSize] = {};
  std::uint32_t capacities[kSize] = {};

  [[nodiscard]] VOXLACE_HD bool holds_fault() const {
    bool found = false;
    for (int log = 0; log < count; ++log) {
      found |= words[log][Faults::kDistinctWord] + 1U > capacities[log];
      VOXLACE_UNROLL
      for (int word = 0; word < Faults::kDistinctWord; ++word)
        found |= words[log][word] != UINT32_MAX;
    }
    return found;
  }
};

template <class Visitor>
void visit_groups(std::span<const FaultLog> logs, const Visitor& visitor) {
  LogGroup group;
  for (const FaultLog& log : logs) {
    group.words[group.count] = log.faults().words;
    group.capacities[group.count] = static_cast<std::uint32_t>(log.capacity().value_or(UINT32_MAX));
    if (++group.count < LogGroup::kSize && &log != &logs.back()) continue;
    visitor(group);
    group = {};
  }
}

/// There is seldom a fault, so few threads look for one, and each then fills many values.
template <class T>
struct Spoil {
  static constexpr std::int64_t kThreads = 1024;

  LogGroup logs;
  T* values;
  std::int64_t size;

  VOXLACE_HD void operator()(std::int64_t thread) const {
    if (!logs.holds_fault()) return;
    for (std::int64_t at = thread; at < size; at += kThreads) values[at] = rounded<T>(NAN);
  }
};

struct MergeLogs {
  LogGroup logs;
  Faults faults;

  VOXLACE_HD void operator()(std::int64_t /*once*/) const {
    if (logs.holds_fault()) faults.report(Fault::no_such_row, 0);
  }
};

struct ReportOutside {
  CellRows cells;
  Cell lowest;
  Cell highest;
  Faults faults;

  VOXLACE_HD void operator()(std::int64_t row) const {
    const Cell cell = cells[row];
    bool is_outside = false;
    VOXLACE_UNROLL
    for (int i = 0; i < kMaxWidth; ++i)
      is_outside |= cell.at[i] < lowest.at[i] || cell.at[i] > highest.at[i];
    if (is_outside && cell.is_present()) faults.report(Fault::no_such_row, row);
  }
};

struct ReportActiveRows {
  ActiveRows active;
  Faults faults;

  VOXLACE_HD void operator()(std::int64_t /*once*/) const {
    static_cast<void>(active.count(faults));
  }
};

struct ReportAbove {
  const std::int64_t* count;
  std::int64_t capacity;
  Faults faults;

  VOXLACE_HD void operator()(std::int64_t /*once*/) const {
    if (*count > capacity) faults.report(Fault::no_such_row, 0);
  }
};

/// See arrays.h for what an executor provides.
template <class Executor>
struct FaultHandling final : FaultKernels {
  void spoil(const Context& ctx, std::span<const FaultLog> logs,
             const Array& values) const override {
    visit_float(values.dtype(), [&]<class T>() {
      visit_groups(logs, [&](const LogGroup& group) {
        Executor::for_each(ctx, Spoil<T>::kThreads,
                           Spoil<T>{group, values.data<T>(), values.size()});
      });
    });
  }

  void merge(const Context& ctx, std::span<const FaultLog> logs, Faults faults) const override {
    visit_groups(
        logs, [&](const LogGroup& group) { Executor::for_each(ctx, 1, MergeLogs{group, faults}); });
  }

  void report_outside(const Context& ctx, const Array& cells, const Cell& lowest,
                      const Cell& highest, Faults faults) const override {
    Executor::for_each(ctx, cells.rows(), ReportOutside{CellRows(cells), lowest, highest, faults});
  }

  void report_active_rows(const Context& ctx, const Array& active_rows, std::int64_t rows,
                          Faults faults) const override {
    Executor::for_each(ctx, 1, ReportActiveRows{{active_rows.data<std::int32_t>(), rows}, faults});
  }

  void report_above(const Context& ctx, const Array& count, std::int64_t capacity,
                    Faults faults) const override {
    Executor::for_each(ctx, 1, ReportAbove{count.data<std::int64_t>(), capacity, faults});
  }
};

}  // namespace voxlace::portable
