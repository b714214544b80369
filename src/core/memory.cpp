#include "core/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <mutex>
#include <utility>

#include "core/fork.h"
#include "voxlace/memory.h"

namespace voxlace {
namespace {

constexpr std::size_t kCacheLine = 64;
constexpr std::size_t kHugePage = std::size_t{2} << 20;

struct Heap final : Allocator {
  std::shared_ptr<void> allocate(const Context& /*ctx*/, std::size_t bytes) override {
    void* block = nullptr;
    if (posix_memalign(&block, bytes >= kHugePage ? kHugePage : kCacheLine, bytes) != 0) {
      fail<OutOfMemoryError>("allocate", "the host has no room for ", bytes, " bytes");
    }
    advise_huge_pages(block, bytes);
    return {block, std::free};
  }
};

/// Lends the smallest idle block that fits within twice the request. Idle blocks are dropped once
/// the pool holds three times the most that it ever lent, so changing sizes cannot pile them up.
/// Those that have been idle longest go first.
class Pool final : public Allocator, public std::enable_shared_from_this<Pool> {
 public:
  Pool(std::shared_ptr<Allocator> source, std::size_t smallest_pooled,
       std::size_t most_idle = SIZE_MAX)
      : source_(std::move(source)), smallest_pooled_(smallest_pooled), most_idle_(most_idle) {}

  void drop_idle() {
    const std::scoped_lock lock(mutex_);
    shrink_to(0);
  }

  std::shared_ptr<void> allocate(const Context& ctx, std::size_t bytes) override {
    if (bytes < smallest_pooled_) return source_->allocate(ctx, bytes);
    const Key wanted{queue_of(ctx), std::max(bytes, kSmallestBlock)};
    auto loan = std::make_shared<Loan>();
    const std::scoped_lock lock(mutex_);
    auto fit = idle_.lower_bound(wanted);
    if (fit == idle_.end() || fit->first > Key{wanted.queue, 2 * wanted.bytes})
      fit = add_block(ctx, wanted);
    loan->pool = shared_from_this();
    loan->block = idle_.extract(fit);
    lent_bytes_ += loan->block.key().bytes;
    peak_lent_bytes_ = std::max(peak_lent_bytes_, lent_bytes_);
    return {loan, loan->block.mapped().memory.get()};
  }

 private:
  static constexpr std::size_t kSmallestBlock = 1024;

  struct Key {
    std::uintptr_t queue;
    std::size_t bytes;

    friend auto operator<=>(const Key&, const Key&) = default;
  };
  struct Block {
    std::shared_ptr<void> memory;
    std::uint64_t returned_at;
  };
  using Blocks = std::multimap<Key, Block>;

  struct Loan {
    std::shared_ptr<Pool> pool;
    Blocks::node_type block;

    ~Loan() {
      if (!pool) return;
      const std::scoped_lock lock(pool->mutex_);
      pool->lent_bytes_ -= block.key().bytes;
      block.mapped().returned_at = ++pool->returns_;
      // Ahead of its equals, so that the next loan is of memory that the caches still hold.
      const auto place = pool->idle_.lower_bound(block.key());
      pool->idle_.insert(place, std::move(block));
      if (pool->held_bytes_ - pool->lent_bytes_ > pool->most_idle_)
        pool->shrink_to(pool->lent_bytes_ + pool->most_idle_);
    }
  };

  /// CUDA's per-thread stream has one handle, but is another stream in each thread.
  static std::uintptr_t queue_of(const Context& ctx) {
    constexpr std::uintptr_t kPerThreadStream = 2;
    thread_local const char this_thread = 0;
    const auto stream = reinterpret_cast<std::uintptr_t>(ctx.stream());
    return stream == kPerThreadStream ? reinterpret_cast<std::uintptr_t>(&this_thread) : stream;
  }

  void shrink_to(std::size_t bytes) {
    const auto age_of = [](const Blocks::value_type& block) { return block.second.returned_at; };
    while (!idle_.empty() && held_bytes_ > bytes) {
      const auto next = bytes == 0 ? idle_.begin() : std::ranges::min_element(idle_, {}, age_of);
      held_bytes_ -= idle_.extract(next).key().bytes;
    }
  }

  Blocks::iterator add_block(const Context& ctx, Key key) {
    shrink_to(3 * peak_lent_bytes_);
    std::shared_ptr<void> block;
    try {
      // The next scan may be a little larger.
      block = source_->allocate(ctx, key.bytes + key.bytes / 8);
      key.bytes += key.bytes / 8;
    } catch (const OutOfMemoryError&) {
      shrink_to(0);
      block = source_->allocate(ctx, key.bytes);
    }
    held_bytes_ += key.bytes;
    return idle_.emplace(key, Block{std::move(block), returns_});
  }

  std::shared_ptr<Allocator> source_;
  std::size_t smallest_pooled_;
  std::size_t most_idle_;
  ForkBlockingMutex mutex_;
  Blocks idle_;
  std::uint64_t returns_ = 0;
  std::size_t held_bytes_ = 0;
  std::size_t lent_bytes_ = 0;
  std::size_t peak_lent_bytes_ = 0;
};

/// The system takes a third of a narrow layer's time to clear fresh pages, so large blocks come
/// from a pool. Only its loans keep it: when the last of them ends, so does the idle memory.
class Recycler final : public Allocator {
 public:
  /// Never destroyed, as a block may be asked for while the process ends.
  static const std::shared_ptr<Recycler>& instance() {
    const ForkGuard guard;
    static const auto* const recycler = new std::shared_ptr(std::make_shared<Recycler>());
    return *recycler;
  }

  std::shared_ptr<void> allocate(const Context& ctx, std::size_t bytes) override {
    if (bytes < kSmallest || bytes > kMostIdle) return heap_->allocate(ctx, bytes);
    return pool()->allocate(ctx, bytes);
  }

  std::shared_ptr<Pool> pool() {
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<Pool> alive = pool_.lock();
    if (!alive) pool_ = alive = std::make_shared<Pool>(heap_, kSmallest, kMostIdle);
    return alive;
  }

 private:
  static constexpr std::size_t kSmallest = std::size_t{256} << 10;
  static constexpr std::size_t kMostIdle = std::size_t{256} << 20;

  std::shared_ptr<Allocator> heap_ = heap_allocator();
  ForkBlockingMutex mutex_;
  std::weak_ptr<Pool> pool_;
};

}  // namespace

void advise_huge_pages([[maybe_unused]] void* block, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
  if (std::align(kHugePage, kHugePage, block, bytes) != nullptr)
    madvise(block, bytes, MADV_HUGEPAGE);
#endif
}

std::shared_ptr<Allocator> default_host_allocator() { return Recycler::instance(); }

void release_idle_memory() { Recycler::instance()->pool()->drop_idle(); }

std::shared_ptr<Allocator> heap_allocator() {
  const ForkGuard guard;
  static const auto heap = std::make_shared<Heap>();
  return heap;
}

std::shared_ptr<Allocator> make_pool_over(std::shared_ptr<Allocator> source,
                                          std::size_t smallest_pooled) {
  return std::make_shared<Pool>(std::move(source), smallest_pooled);
}

}  // namespace voxlace
