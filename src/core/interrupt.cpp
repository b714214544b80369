#include "core/interrupt.h"

#include <chrono>
#include <exception>

namespace voxlace {
namespace {

constexpr std::chrono::milliseconds kPollInterval{100};

struct Cancelled : std::exception {};

std::atomic<void (*)()> interrupt_handler = nullptr;
thread_local const std::atomic<bool>* cancellation = nullptr;
thread_local std::chrono::steady_clock::rep next_poll = 0;

}  // namespace

void set_interrupt_handler(void (*handler)()) { interrupt_handler = handler; }

void check_interrupt() {
  if (cancellation != nullptr && *cancellation) throw Cancelled();
  const auto handler = interrupt_handler.load();
  if (handler == nullptr) return;
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  if (now.count() < next_poll) return;
  next_poll = (now + kPollInterval).count();
  handler();
}

CancellationScope::CancellationScope(const std::atomic<bool>& is_cancelled) : outer_(cancellation) {
  if (outer_ == nullptr) cancellation = &is_cancelled;
}

CancellationScope::~CancellationScope() { cancellation = outer_; }

}  // namespace voxlace
