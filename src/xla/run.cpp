#include <sys/mman.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "core/memory.h"
#include "xla/call.h"

namespace voxlace {
namespace {

using xla::Call;

void dispatch(std::string_view name, Call& call) {
  for (const auto subject : {xla::relation_calls(), xla::set_calls(), xla::fault_calls()}) {
    const auto found = std::ranges::find(subject, name, &xla::Entry::name);
    if (found != subject.end()) return found->run(call);
  }
  call_primitive(call, primitives::named(name));
}

/// Has operators write their results where the caller wants them.
class IntoResults final : public Allocator {
 public:
  IntoResults(Context scratch, std::span<const Array> results)
      : scratch_(std::move(scratch)), vacant_(results.begin(), results.end()) {}

  std::shared_ptr<void> allocate(const Context& /*ctx*/, std::size_t bytes) override {
    return scratch_.empty({static_cast<std::int64_t>(bytes)}, DType::uint8).owner();
  }

  Array allocate_result(const Context& ctx, const Shape& shape, DType dtype) override {
    const std::int64_t size = Array(nullptr, dtype, shape).size();
    const auto fit = std::ranges::find_if(vacant_, [&](const Array& place) {
      return place.dtype() == dtype && place.size() == size;
    });
    if (fit == vacant_.end()) return ctx.empty(shape, dtype);
    Array result = fit->reshaped(shape);
    vacant_.erase(fit);
    return result;
  }

 private:
  Context scratch_;
  std::vector<Array> vacant_;
};

/// Operators check their arguments before they allocate, but for a fault log. So a rehearsal ends
/// at the first larger block.
struct RefusingAllocator final : Allocator {
  struct Refused : std::exception {};

  std::shared_ptr<void> allocate(const Context& ctx, std::size_t bytes) override {
    if (bytes > Faults::kWords * sizeof(std::uint32_t)) throw Refused();
    return heap_allocator()->allocate(ctx, bytes);
  }
};

/// Zeros in place of `operands`. Their pages cost nothing until they are read.
std::vector<Array> blanks_like(std::span<const Array> operands) {
  std::size_t bytes = 1;
  for (const Array& operand : operands) bytes = std::max(bytes, operand.bytes());
  void* zeros = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (zeros == MAP_FAILED) fail<OutOfMemoryError>("call", "no memory holds ", bytes, " bytes");
  const std::shared_ptr<void> owner(zeros, [bytes](void* start) { munmap(start, bytes); });
  std::vector<Array> blanks;
  blanks.reserve(operands.size());
  for (const Array& operand : operands)
    blanks.emplace_back(zeros, operand.dtype(), operand.shape(), Device::cpu(), owner);
  return blanks;
}

}  // namespace

void run_call(const Context& ctx, const NamedCall& call, std::span<const Array> results) {
  if (!ctx.device().is_cuda()) {
    for (const Array& result : results) advise_huge_pages(result.address(), result.bytes());
  }
  // The logs are among the results, and the compiled function acts on them.
  const Context placing =
      Context(ctx.device(), ctx.stream(), std::make_shared<IntoResults>(ctx, results))
          .with_on_fault(OnFault::log)
          .with_tf32(ctx.allows_tf32());
  Call under_way(placing, call, results, false);
  dispatch(call.name, under_way);
}

void rehearse_call(const NamedCall& call) {
  const std::vector<Array> blanks = blanks_like(call.operands);
  const Context ctx = Context(Device::cpu(), nullptr, std::make_shared<RefusingAllocator>())
                          .with_on_fault(OnFault::log);
  Call rehearsal(ctx, {call.name, call.arguments, blanks}, {}, true);
  try {
    dispatch(call.name, rehearsal);
  } catch (const RefusingAllocator::Refused&) {
    return;
  }
}

std::array<std::int64_t, 3> edge_part_sizes(const NamedCall& call) {
  const Context ctx;
  const KernelRelation::Data relation = Call(ctx, call, {}, true).unbuilt_relation();
  return {xla::words_on_any_device(relation, EdgePart::fine_to_coarse),
          xla::words_on_any_device(relation, EdgePart::coarse_to_fine),
          xla::words_on_any_device(relation, EdgePart::pairs)};
}

}  // namespace voxlace
