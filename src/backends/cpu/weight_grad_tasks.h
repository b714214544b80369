#pragma once

#include <algorithm>
#include <vector>

#include "backends/host/pair_lists.h"
#include "core/arithmetic.h"

// A tap's gradient is a product whose depth is the tap's pairs. A task takes as many taps as have
// room for their sums in the cache, and sweeps them over one stretch of the scene together, so that
// they share the rows that they read. Stretches follow from the relation alone and their sums are
// added in order, so the thread count changes nothing.

namespace voxlace::cpu::gradient {

struct Task {
  std::int64_t first_tap;
  std::int64_t taps;
  /// Output positions.
  std::int64_t begin;
  std::int64_t end;
};

struct Tasks {
  static constexpr std::int64_t kSumBytes = 448 << 10;
  static constexpr std::int64_t kTasks = 64;
  /// For each of a task's taps, on average: enough to outweigh adding up the tasks.
  static constexpr std::int64_t kFewestPairs = 512;

  std::int64_t group_taps;
  std::vector<Task> all;
  /// The g-th group of taps has the tasks from `starts[g]` to before `starts[g + 1]`.
  std::vector<std::int64_t> starts{0};

  Tasks(const host::Edges& edges, std::int64_t tap_bytes) {
    const std::int64_t taps = std::ssize(edges.taps);
    group_taps = ceil_div(taps, ceil_div(taps * tap_bytes, std::max(kSumBytes, tap_bytes)));
    const auto pairs_of = [&](std::int64_t first, std::int64_t count) {
      std::int64_t pairs = 0;
      for (const host::TapPairs& tap : std::span(edges.taps).subspan(first, count))
        pairs += std::ssize(tap.in);
      return pairs;
    };
    const std::int64_t share =
        std::max(ceil_div(pairs_of(0, taps), kTasks), kFewestPairs * group_taps);
    for (std::int64_t first = 0; first < taps; first += group_taps) {
      const std::int64_t count = std::min(group_taps, taps - first);
      const std::int64_t stretches = ceil_div(pairs_of(first, count), share);
      for (std::int64_t i = 0; i < stretches; ++i)
        all.push_back({first, count, edges.out_present * i / stretches,
                       edges.out_present * (i + 1) / stretches});
      starts.push_back(std::ssize(all));
    }
  }
};

/// Pairs of one tap that are multiplied in one pass.
struct Batch {
  host::TapPairs pairs;
  std::int64_t tap_in_task;
};

inline std::vector<Batch> batches_of(const host::Edges& edges, const Task& task, std::size_t size) {
  std::vector<Batch> batches;
  for (std::int64_t tap = 0; tap < task.taps; ++tap) {
    const host::TapPairs pairs = edges.taps[task.first_tap + tap].from_output(task.begin);
    const std::size_t count = pairs.in.size() - pairs.from_output(task.end).in.size();
    for (std::size_t first = 0; first < count; first += size)
      batches.push_back({pairs.slice(first, std::min(size, count - first)), tap});
  }
  std::ranges::stable_sort(batches, {}, [](const Batch& batch) { return batch.pairs.out.back(); });
  return batches;
}

}  // namespace voxlace::cpu::gradient
