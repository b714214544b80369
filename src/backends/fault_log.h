#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "voxlace/context.h"

namespace voxlace {

enum class Fault : std::uint8_t {
  active_rows,
  beyond_int32,
  negative_batch,
  duplicate,
  no_such_row,
  no_such_child,
};

/// A kernel's handle on a FaultLog. With no log behind it, reports are dropped.
struct Faults {
  /// One word for each Fault, then the count of distinct cells less one. All start at 2^32 - 1.
  static constexpr int kWords = 7;
  static constexpr int kDistinctWord = 6;

  std::uint32_t* words = nullptr;

  /// Keeps the lowest row, so that the message does not depend on timing.
  VOXLACE_HD void report(Fault fault, std::int64_t row) const {
    if (words == nullptr) return;
    std::uint32_t& word = words[static_cast<int>(fault)];
    const auto value = static_cast<std::uint32_t>(row);
#ifdef __CUDA_ARCH__
    atomicMin(&word, value);
#else
    const std::atomic_ref lowest(word);
    for (std::uint32_t seen = lowest; value < seen && !lowest.compare_exchange_weak(seen, value);) {
    }
#endif
  }
};

/// What the kernels of one call found wrong. It stays on the device until someone asks.
class FaultLog {
 public:
  /// `where` and `item`, the word for an input row in messages, must be literals. `coords` lets a
  /// message spell out a duplicate.
  FaultLog(const Context& ctx, std::string_view where, std::string_view item,
           std::optional<std::int64_t> capacity = std::nullopt, Array coords = {});

  /// A log that throws `message` whatever is reported to it. With `coords`, the message is what
  /// follows the row and its cell.
  [[nodiscard]] static FaultLog stating(const Context& ctx, std::string_view where,
                                        std::string message, Array coords = {});

  [[nodiscard]] Faults faults() const { return {words_.data<std::uint32_t>()}; }
  [[nodiscard]] const std::optional<std::int64_t>& capacity() const { return capacity_; }
  /// Whether the latest `check` of any copy found nothing.
  [[nodiscard]] bool is_clean() const { return shared_->is_clean; }

  /// Waits for the device, throws the first fault, and returns the count of distinct cells.
  std::int64_t check(const Context& ctx) const;  // NOLINT(modernize-use-nodiscard)

  /// Identity, not contents.
  friend bool operator==(const FaultLog& a, const FaultLog& b) { return a.shared_ == b.shared_; }

 private:
  struct Shared {
    std::string message;
    std::atomic<bool> is_clean = false;
  };

  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
  Array words_;
  Array coords_;
  std::string_view where_;
  std::string_view item_;
  std::optional<std::int64_t> capacity_;
};

using FaultLogs = std::vector<FaultLog>;

}  // namespace voxlace
