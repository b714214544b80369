#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

// A forked child has only the thread that forked. A lock that another thread held would stay held
// there for ever, and so would the guard of a function's `static` that one was initialising.

namespace voxlace {

/// `fork` waits while any thread has one. They nest. It is for short work that never waits for
/// Python's GIL, which the forking thread may hold.
class ForkGuard {
 public:
  ForkGuard();
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard();
};

/// A mutex whose holder has a ForkGuard.
class ForkBlockingMutex {
 public:
  void lock();
  [[nodiscard]] bool try_lock();
  void unlock();

 private:
  std::mutex mutex_;
};

/// 1 in the process that loaded the library, and one more in each forked child.
[[nodiscard]] std::uint32_t fork_generation();

/// A mutex for long work, which is free in a forked child whoever held it. What it protects must
/// be changed under a ForkGuard, or be given up once `was_abandoned`.
class ForkSafeMutex {
 public:
  void lock();
  void unlock();

  /// For the holder: whether the one before it was a thread that did not survive a fork.
  [[nodiscard]] bool was_abandoned() const { return was_abandoned_; }

 private:
  /// The generation of the holder's process, or 0.
  std::atomic<std::uint32_t> holder_ = 0;
  bool was_abandoned_ = false;
};

}  // namespace voxlace
