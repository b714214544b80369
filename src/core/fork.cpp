#include "core/fork.h"

#include <pthread.h>

namespace voxlace {
namespace {

// Constant initialisers, so that another file's initialiser may already use them.
pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;
std::uint32_t generation = 1;
thread_local int guards = 0;

void start_child() {
  gate = PTHREAD_RWLOCK_INITIALIZER;  // Unlocking would go by the parent's thread id.
  ++generation;
}

[[maybe_unused]] const int kRegistered = pthread_atfork(
    [] { pthread_rwlock_wrlock(&gate); }, [] { pthread_rwlock_unlock(&gate); }, start_child);

void block_forks() {
  if (guards++ == 0) pthread_rwlock_rdlock(&gate);
}

void allow_forks() {
  if (--guards == 0) pthread_rwlock_unlock(&gate);
}

}  // namespace

ForkGuard::ForkGuard() { block_forks(); }

ForkGuard::~ForkGuard() { allow_forks(); }

void ForkBlockingMutex::lock() {
  block_forks();
  mutex_.lock();
}

bool ForkBlockingMutex::try_lock() {
  block_forks();
  if (mutex_.try_lock()) return true;
  allow_forks();
  return false;
}

void ForkBlockingMutex::unlock() {
  mutex_.unlock();
  allow_forks();
}

std::uint32_t fork_generation() { return generation; }

void ForkSafeMutex::lock() {
  std::uint32_t before = 0;
  while ((before = holder_.exchange(generation)) == generation) holder_.wait(generation);
  was_abandoned_ = before != 0;
}

void ForkSafeMutex::unlock() {
  holder_ = 0;
  holder_.notify_all();
}

}  // namespace voxlace
