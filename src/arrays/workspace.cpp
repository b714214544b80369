#include "arrays/workspace.h"

#include <algorithm>
#include <utility>

#include "arrays/operands.h"
#include "voxlace/size_limits.h"

namespace voxlace::arrays {
namespace {

constexpr std::int64_t kMostOnHost = 256;
constexpr std::int64_t kLeastCountedBytes = 1 << 16;
constexpr std::int64_t kAlarmsInBlock = 64;

}  // namespace

const Context& Workspace::context_for(std::int64_t elements) {
  if (!ctx_->device().is_cuda() || elements > kMostOnHost) return *ctx_;
  if (!host_) host_.emplace();
  return *host_;
}

const Context& Workspace::context_for(std::span<const Array> operands) {
  std::int64_t elements = 0;
  for (const Array& operand : operands) {
    if (operand.device().is_cuda()) return *ctx_;
    elements = std::max(elements, operand.size());
  }
  return context_for(elements);
}

void Workspace::count_input(const Array& input) {
  input_bytes_ += static_cast<std::int64_t>(input.bytes());
}

void Workspace::check_size(const Shape& shape, DType dtype) const {
  std::int64_t room = kMaxRows;  // empty axes aside, so that no stride overflows either
  auto bytes = static_cast<std::int64_t>(size_of(dtype));
  for (const std::int64_t extent : shape) {
    if (extent < 0) refuse("the shape ", shape, " has a negative extent");
    if (extent > room) refuse("an array of shape ", shape, " is beyond kMaxRows, ", kMaxRows);
    room /= std::max<std::int64_t>(extent, 1);
    bytes *= extent;
  }
  if (is_beyond_limit(bytes)) {
    refuse("an array of ", dtype, " and shape ", shape, " is beyond kMaxArrayBytes, ",
           kMaxArrayBytes, ", and over ", kMaxArrayGrowth, " times the size of the inputs");
  }
}

Array Workspace::empty(const Context& ctx, const Shape& shape, DType dtype) const {
  check_size(shape, dtype);
  return ctx.result(shape, dtype);
}

void Workspace::count_result(const Array& result) {
  const auto bytes = static_cast<std::int64_t>(result.bytes());
  if (bytes < kLeastCountedBytes || result.owner().use_count() != 1) return;
  std::erase_if(held_, [](const Held& held) { return held.owner.expired(); });
  held_.push_back({result.owner(), bytes});
  std::int64_t total = 0;
  for (const Held& held : held_) total += held.bytes;
  if (is_beyond_limit(total / kMaxFullArrays)) {
    refuse("the run's arrays take ", total, " bytes, beyond kMaxFullArrays, ", kMaxFullArrays,
           ", times the limit on one");
  }
}

void Workspace::watch(const Context& ctx, const std::function<void(Alarm)>& launch,
                      std::function<std::string(std::int64_t)> describe) {
  if (ctx.on_fault() == OnFault::raise) {
    const Array alarm = ctx.zeros({2}, DType::uint64);
    launch({alarm.data<std::uint64_t>()});
    const std::vector words = to_vector<std::uint64_t>(ctx, alarm);
    if (words[0] != 0) refuse(describe(static_cast<std::int64_t>(words[1])));
    return;
  }
  const std::int64_t place = std::ssize(watches_) % kAlarmsInBlock;
  if (place == 0) alarms_.push_back(ctx.zeros({kAlarmsInBlock, 2}, DType::uint64));
  watches_.push_back({origin, std::move(describe)});
  launch({alarms_.back().data<std::uint64_t>() + 2 * place});
}

void Workspace::settle() {
  const std::vector watches = std::exchange(watches_, {});
  auto watch = watches.begin();
  for (const Array& block : std::exchange(alarms_, {})) {
    const std::int64_t used = std::min(kAlarmsInBlock, watches.end() - watch);
    const std::vector words = to_vector<std::uint64_t>(*ctx_, block.slice(0, 0, used));
    for (std::size_t i = 0; i < words.size(); i += 2, ++watch) {
      if (words[i] == 0) continue;
      refuse(watch->origin, ": ", watch->describe(static_cast<std::int64_t>(words[i + 1])));
    }
  }
}

}  // namespace voxlace::arrays
