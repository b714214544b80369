#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "backends/topology.h"
#include "voxlace/rows.h"

// The rule of OnFault, for every operator that finds a fault without waiting.

namespace voxlace {

struct UnreadFaults {
  FaultLogs logs;
};

/// For a log whose kernels are all queued: throws what it holds, or adds it to `unread`.
void raise_or_keep(const Context& ctx, const FaultLog& log, FaultLogs& unread);

/// Adds to `unread` those of `logs` that it lacks and that may hold a fault.
void inherit(const Context& ctx, const FaultLogs& logs, FaultLogs& unread);

/// The set of indexed `data`, made from `sources` by kernels that wrote to `log`. With no capacity
/// the builder has waited, so this throws the faults of the sources. Otherwise the set takes them.
[[nodiscard]] CoordinateSet finish_set(const Context& ctx, CoordinateSet::Data data,
                                       const FaultLog& log, std::span<const CoordinateSet> sources);

/// Has the next wait on `set` throw what `logs` hold, although the set itself is whole.
void raise_at_next_wait(const Context& ctx, const CoordinateSet& set, const FaultLogs& logs);
/// That wait.
void raise_pending(const Context& ctx, const CoordinateSet& set);
/// `raise_or_keep` and `raise_at_next_wait`, for the log of a call that reads `set`.
void report_on(const Context& ctx, const CoordinateSet& set, const FaultLog& log,
               FaultLogs& unread);

/// The logs for a result of `set` that has `items` batch items, the set's own among them. `name` is
/// the argument that gave their number.
[[nodiscard]] FaultLogs require_items(const Context& ctx, const CoordinateSet& set,
                                      std::int64_t items, std::string_view where,
                                      std::string_view name);
/// The logs for a result that needs `active_rows`, if it is given, to be from 0 to `rows`.
[[nodiscard]] FaultLogs require_active_rows(const Context& ctx, const Array& active_rows,
                                            std::int64_t rows, std::string_view where,
                                            std::string_view item);

/// The log of a `count` of edges, int64 (1,) on the device, that must not be above `capacity`.
[[nodiscard]] FaultLog log_edge_overflow(const Context& ctx, const Array& count,
                                         std::int64_t capacity, std::string_view where);

/// Spares `require_items` its search, once a wait has shown how many items there are.
void remember_items(const CoordinateSet& set, std::int64_t items);

/// `logs` as a RowMap holds them.
[[nodiscard]] std::shared_ptr<const UnreadFaults> shared(FaultLogs logs);

// These fill the packed floats `values` with NaN if a log holds a fault. They launch nothing once
// all logs have been read, and so nothing for sets that were made with a wait.

void spoil(const Context& ctx, const FaultLogs& logs, const Array& values);
void spoil(const Context& ctx, const KernelRelation& relation, const Array& values);
void spoil(const Context& ctx, const RowMap& map, const Array& values);

}  // namespace voxlace
