#pragma once

#include <functional>

namespace voxlace {

/// Calls `work(thread)` on each of the caller's OpenMP threads and waits. Returns false, having
/// done nothing, where `prefer_openmp_threads` takes no effect. `work` must not throw.
[[nodiscard]] bool run_on_openmp_team(const std::function<void(int)>& work);

}  // namespace voxlace
