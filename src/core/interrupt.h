#pragma once

#include <atomic>

#include "voxlace/interrupt.h"

namespace voxlace {

/// Throws if the call is to end. It runs before each parallel task, so only a loop that is long
/// within one task, or outside any, calls it itself. It costs a reading of the clock.
void check_interrupt();

/// While one lives, `check_interrupt` on this thread throws once `is_cancelled` is set. Of nested
/// ones, the outermost counts.
class CancellationScope {
 public:
  explicit CancellationScope(const std::atomic<bool>& is_cancelled);
  ~CancellationScope();
  CancellationScope(const CancellationScope&) = delete;
  CancellationScope& operator=(const CancellationScope&) = delete;

 private:
  const std::atomic<bool>* outer_;
};

}  // namespace voxlace
