#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "core/fork.h"
#include "core/memory.h"

namespace voxlace::tiling {

/// Host memory for one tile after another. Clearing fresh pages for each would take an eighth of a
/// run, but a pool that is kept for good gathers blocks of every size. So a pool serves until it
/// has grown large, and then a new one does.
class TileMemory {
 public:
  /// `ctx` with that pool, unless it is a GPU's or the reference.
  [[nodiscard]] Context lend_to(const Context& ctx) {
    if (ctx.device().is_cuda() || ctx.is_reference()) return ctx;
    const std::scoped_lock lock(mutex_);
    if (!pool_ || heap_->drawn > kMostBytes) {
      heap_ = std::make_shared<MeteredHeap>();
      pool_ = make_pool_over(heap_, kSmallestPooled);
    }
    return Context(ctx.device(), nullptr, pool_);
  }

 private:
  static constexpr std::size_t kMostBytes = std::size_t{640} << 20;
  static constexpr std::size_t kSmallestPooled = std::size_t{1} << 16;

  struct MeteredHeap final : Allocator {
    std::shared_ptr<void> allocate(const Context& ctx, std::size_t bytes) override {
      if (bytes >= kSmallestPooled) drawn += bytes;
      return heap_allocator()->allocate(ctx, bytes);
    }
    std::atomic<std::size_t> drawn = 0;
  };

  ForkBlockingMutex mutex_;
  std::shared_ptr<MeteredHeap> heap_;
  std::shared_ptr<Allocator> pool_;
  /// Arrays that are read from disk share the host's default pool, which ends with its last loan.
  Array lasting_loan_ = Context().empty({1 << 20}, DType::uint8);
};

}  // namespace voxlace::tiling
