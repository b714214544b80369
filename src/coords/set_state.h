#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "backends/topology.h"
#include "core/fork.h"

namespace voxlace {

/// What names sets without keeping them alive.
struct SetRegistry {
  virtual ~SetRegistry() = default;
  /// Called on whichever thread lets go of the set last.
  virtual void forget(std::int64_t id) noexcept = 0;
};

/// The part of a set that changes after it is made. Nothing that holds `mutex` allocates or frees
/// an array, which may need a framework's own lock.
struct SetState {
  struct Name {
    std::weak_ptr<SetRegistry> registry;
    std::int64_t id;
  };

  ForkBlockingMutex mutex;
  std::vector<Name> names;
  /// Of calls that read the set and did not wait. Its next wait takes them away.
  FaultLogs pending;
  /// One more than the highest batch index, once a wait has shown it.
  std::optional<std::int64_t> items;
  /// For a number of items, the log of the rows beyond them. A CUDA graph may read it, so it stays.
  std::map<std::int64_t, FaultLog> later_items;

  ~SetState();
};

}  // namespace voxlace
