#include "coords/faults.h"

#include <algorithm>
#include <string>
#include <utility>

#include "backends/fault_kernels.h"
#include "coords/set_state.h"

namespace voxlace {
namespace {

/// A loop that never waits would gather logs without end. Past twice this many, the oldest, which
/// name the first cause, are kept, and the others merged.
constexpr std::size_t kKeptLogs = 8;

void add_new(const FaultLogs& logs, FaultLogs& unread) {
  for (const FaultLog& log : logs) {
    if (!log.is_clean() && std::ranges::find(unread, log) == unread.end()) unread.push_back(log);
  }
}

FaultLogs pending_of(const CoordinateSet& set) {
  SetState& state = *set.data().state;
  const std::scoped_lock lock(state.mutex);
  return state.pending;
}

FaultLogs take_pending(const CoordinateSet& set) {
  SetState& state = *set.data().state;
  const std::scoped_lock lock(state.mutex);
  return std::exchange(state.pending, {});
}

FaultLog log_later_items(const Context& ctx, const CoordinateSet& set, std::int64_t items,
                         std::string_view where, std::string_view name) {
  FaultLog log =
      FaultLog::stating(ctx, where,
                        "has a batch index of " + std::to_string(items) +
                            " or more, which is the count of items in " + std::string(name) +
                            "; make room for every item, or prune the later ones",
                        set.coords());
  Cell highest = Cell::from_axes({}, INT32_MAX);
  highest.at[0] = static_cast<std::int32_t>(items - 1);
  backend_of(ctx).faults.report_outside(ctx, set.coords(), Cell::from_axes({}, INT32_MIN), highest,
                                        log.faults());
  return log;
}

}  // namespace

void raise_or_keep(const Context& ctx, const FaultLog& log, FaultLogs& unread) {
  if (ctx.on_fault() == OnFault::raise) {
    log.check(ctx);
  } else {
    unread.push_back(log);
  }
}

void inherit(const Context& ctx, const FaultLogs& logs, FaultLogs& unread) {
  add_new(logs, unread);
  if (unread.size() <= 2 * kKeptLogs || ctx.on_fault() == OnFault::log) return;
  const FaultLog merged =
      FaultLog::stating(ctx, "check",
                        "one of many calls that did not wait found a bad row or an overflow; call "
                        "check after each to learn which");
  backend_of(ctx).faults.merge(ctx, std::span(unread).subspan(kKeptLogs), merged.faults());
  unread.resize(kKeptLogs, merged);
  unread.push_back(merged);
}

CoordinateSet finish_set(const Context& ctx, CoordinateSet::Data data, const FaultLog& log,
                         std::span<const CoordinateSet> sources) {
  for (const CoordinateSet& source : sources) {
    if (log.capacity() && ctx.on_fault() != OnFault::raise) {
      inherit(ctx, source.data().logs, data.logs);
      inherit(ctx, pending_of(source), data.state->pending);
    } else {
      source.check(ctx);
    }
  }
  if (log.capacity()) raise_or_keep(ctx, log, data.logs);
  return CoordinateSet(std::make_shared<const CoordinateSet::Data>(std::move(data)));
}

void raise_at_next_wait(const Context& ctx, const CoordinateSet& set, const FaultLogs& logs) {
  if (logs.empty()) return;
  FaultLogs pending = take_pending(set);
  inherit(ctx, logs, pending);
  SetState& state = *set.data().state;
  const std::scoped_lock lock(state.mutex);
  state.pending.insert(state.pending.end(), pending.begin(), pending.end());
}

void report_on(const Context& ctx, const CoordinateSet& set, const FaultLog& log,
               FaultLogs& unread) {
  raise_or_keep(ctx, log, unread);
  if (ctx.on_fault() != OnFault::raise) raise_at_next_wait(ctx, set, {log});
}

void raise_pending(const Context& ctx, const CoordinateSet& set) {
  for (const FaultLog& log : take_pending(set)) log.check(ctx);
}

FaultLogs require_items(const Context& ctx, const CoordinateSet& set, std::int64_t items,
                        std::string_view where, std::string_view name) {
  FaultLogs logs = set.data().logs;
  if (items > INT32_MAX || ctx.on_fault() == OnFault::log) return logs;
  SetState& state = *set.data().state;
  std::unique_lock lock(state.mutex);
  const std::optional<std::int64_t> known = state.items;
  const auto earlier = state.later_items.find(items);
  auto log = earlier == state.later_items.end() ? std::nullopt : std::optional(earlier->second);
  lock.unlock();
  if ((known && *known <= items) || (log && log->is_clean())) return logs;

  if (!log) log = log_later_items(ctx, set, items, where, name);
  if (known) log->check(ctx);  // An earlier wait has shown that it will throw.
  report_on(ctx, set, *log, logs);
  const std::scoped_lock again(state.mutex);
  state.later_items.try_emplace(items, *log);
  return logs;
}

FaultLogs require_active_rows(const Context& ctx, const Array& active_rows, std::int64_t rows,
                              std::string_view where, std::string_view item) {
  FaultLogs logs;
  if (!active_rows.defined() || ctx.on_fault() == OnFault::log) return logs;
  const FaultLog log(ctx, where, item);
  backend_of(ctx).faults.report_active_rows(ctx, active_rows, rows, log.faults());
  raise_or_keep(ctx, log, logs);
  return logs;
}

FaultLog log_edge_overflow(const Context& ctx, const Array& count, std::int64_t capacity,
                           std::string_view where) {
  FaultLog log = FaultLog::stating(
      ctx, where, "overflow: the result has more edges than capacity, " + std::to_string(capacity));
  backend_of(ctx).faults.report_above(ctx, count, capacity, log.faults());
  return log;
}

void remember_items(const CoordinateSet& set, std::int64_t items) {
  // A set that was made without a wait may belong to a CUDA graph, and change with each replay.
  if (!set.data().logs.empty()) return;
  SetState& state = *set.data().state;
  const std::scoped_lock lock(state.mutex);
  state.items = items;
}

std::shared_ptr<const UnreadFaults> shared(FaultLogs logs) {
  if (logs.empty()) return nullptr;
  return std::make_shared<const UnreadFaults>(UnreadFaults{std::move(logs)});
}

void spoil(const Context& ctx, const FaultLogs& logs, const Array& values) {
  if (logs.empty() || ctx.on_fault() == OnFault::log) return;
  FaultLogs inherited;
  add_new(logs, inherited);
  FaultLogs unread;
  for (const FaultLog& log : inherited) raise_or_keep(ctx, log, unread);
  backend_of(ctx).faults.spoil(ctx, unread, values);
}

void spoil(const Context& ctx, const KernelRelation& relation, const Array& values) {
  FaultLogs logs;
  add_new(relation.input().data().logs, logs);
  add_new(relation.output().data().logs, logs);
  spoil(ctx, logs, values);
}

void spoil(const Context& ctx, const RowMap& map, const Array& values) {
  if (map.faults) spoil(ctx, map.faults->logs, values);
}

}  // namespace voxlace
