#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "voxlace/context.h"

namespace voxlace {
struct Alarm;
}

namespace voxlace::arrays {

/// An array may take this many bytes, or kMaxArrayGrowth times those of the run's inputs.
inline constexpr std::int64_t kMaxArrayBytes = std::int64_t{1} << 30;
inline constexpr std::int64_t kMaxArrayGrowth = 1024;
/// The arrays that are alive at once may take this many times as much.
inline constexpr std::int64_t kMaxFullArrays = 4;

/// What the array operators of one run share: where they run, how much they may allocate, and the
/// checks whose answers are still on the device.
class Workspace {
 public:
  explicit Workspace(const Context& ctx) : ctx_(&ctx) {}

  [[nodiscard]] const Context& ctx() const { return *ctx_; }

  /// Small work stays on the host, so that arithmetic on sizes never waits for a GPU.
  [[nodiscard]] const Context& context_for(std::int64_t elements);
  /// The same, if all of these are on the host.
  [[nodiscard]] const Context& context_for(std::span<const Array> operands);
  [[nodiscard]] const Context& context_for(std::initializer_list<Array> operands) {
    return context_for(std::span(operands));
  }

  /// Raises the limit on an array's size.
  void count_input(const Array& input);
  void check_size(const Shape& shape, DType dtype) const;
  [[nodiscard]] Array empty(const Context& ctx, const Shape& shape, DType dtype) const;
  /// Counts an operator's result, unless it is a view, until its memory is released.
  void count_result(const Array& result);

  /// Queues `launch(alarm)`. If that raises the alarm with a value, a ValueError says
  /// `describe(value)`: here, or in `settle` if the context does not wait for faults.
  void watch(const Context& ctx, const std::function<void(Alarm)>& launch,
             std::function<std::string(std::int64_t)> describe);
  /// Throws the first error that was put off. Waits for the device if there can be one.
  void settle();

  /// What such an error will name. It must outlive the run.
  std::string_view origin;

 private:
  struct Watch {
    std::string_view origin;
    std::function<std::string(std::int64_t)> describe;
  };

  struct Held {
    std::weak_ptr<void> owner;
    std::int64_t bytes;
  };

  [[nodiscard]] bool is_beyond_limit(std::int64_t bytes) const {
    return bytes > kMaxArrayBytes && bytes / kMaxArrayGrowth > input_bytes_;
  }

  const Context* ctx_;
  std::optional<Context> host_;
  std::int64_t input_bytes_ = 0;
  std::vector<Held> held_;
  std::vector<Watch> watches_;
  /// Their alarms, in blocks that take one transfer each.
  std::vector<Array> alarms_;
};

}  // namespace voxlace::arrays
