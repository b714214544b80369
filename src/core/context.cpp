#include "voxlace/context.h"

#include <algorithm>
#include <utility>

#include "core/memory.h"

namespace voxlace {
namespace {

std::size_t bytes_for(const Shape& shape, DType dtype) {
  auto bytes = static_cast<std::int64_t>(size_of(dtype));
  for (const std::int64_t extent : shape) {
    if (extent < 0) fail<ValueError>("allocate", "shape ", shape, " has a negative extent");
    if (__builtin_mul_overflow(bytes, extent, &bytes)) {
      fail<OutOfMemoryError>("allocate", "no memory holds an array of shape ", shape);
    }
  }
  return static_cast<std::size_t>(bytes);
}

}  // namespace

std::ostream& operator<<(std::ostream& out, Device device) {
  return device.is_cuda() ? out << "cuda:" << device.index : out << "cpu";
}

Array Allocator::allocate_result(const Context& ctx, const Shape& shape, DType dtype) {
  return ctx.empty(shape, dtype);
}

Context::Context(Device device, void* stream, std::shared_ptr<Allocator> allocator)
    : device_(device), stream_(stream), allocator_(std::move(allocator)) {
  if (!allocator_)
    allocator_ = device.is_cuda() ? make_pool_allocator(device) : default_host_allocator();
}

Context Context::reference() {
  Context ctx;
  ctx.is_reference_ = true;
  return ctx;
}

Context Context::with_default_allocator(std::shared_ptr<Allocator> allocator) const {
  Context ctx = *this;
  if (!has_callers_allocator_) ctx.allocator_ = std::move(allocator);
  return ctx;
}

Context Context::with_tf32(bool is_allowed) const {
  Context ctx = *this;
  ctx.allows_tf32_ = is_allowed;
  return ctx;
}

Context Context::with_on_fault(OnFault on_fault) const {
  Context ctx = *this;
  ctx.on_fault_ = on_fault;
  return ctx;
}

Context Context::with_results(bool are_seen) const {
  Context ctx = *this;
  ctx.has_results_ = are_seen;
  return ctx;
}

Array Context::empty(const Shape& shape, DType dtype) const {
  auto block = allocator_->allocate(*this, std::max<std::size_t>(bytes_for(shape, dtype), 1));
  void* data = block.get();
  return {data, dtype, shape, device_, std::move(block)};
}

Array Context::result(const Shape& shape, DType dtype) const {
  return has_results_ ? allocator_->allocate_result(*this, shape, dtype) : empty(shape, dtype);
}

}  // namespace voxlace
