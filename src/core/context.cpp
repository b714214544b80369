#include "voxlace/context.h"

#include <algorithm>
#include <utility>

#include "backends/backend.h"
#include "core/checks.h"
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

// Made while the library loads: a child that was forked meanwhile would wait for them for ever.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
[[maybe_unused]] const Backend* const kHostBackends[] = {&cpu::backend(), &reference::backend()};

const Backend& backend_of(Device device) {
  if (!device.is_cuda()) return cpu::backend();
  if (device.index < 0 || device.index >= cuda_device_count()) {
    fail<DeviceError>("device", device, " was asked for, but ", why_cuda_is_unusable(device.index));
  }
  return cuda::backend();
}

}  // namespace

const Backend& backend_of(const Context& ctx) {
  return ctx.is_reference() ? reference::backend() : backend_of(ctx.device());
}

std::ostream& operator<<(std::ostream& out, Device device) {
  return device.is_cuda() ? out << "cuda:" << device.index : out << "cpu";
}

std::string describe(Device device) { return backend_of(device).device.describe(device); }

std::shared_ptr<Allocator> make_pool_allocator(Device device) {
  return backend_of(device).device.make_pool(device);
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

Array Context::empty(const Shape& shape, DType dtype) const {
  auto block = allocator_->allocate(*this, std::max<std::size_t>(bytes_for(shape, dtype), 1));
  void* data = block.get();
  return {data, dtype, shape, device_, std::move(block)};
}

Array Context::zeros(const Shape& shape, DType dtype) const {
  Array array = empty(shape, dtype);
  backend_of(*this).device.fill_bytes(*this, array, 0);
  return array;
}

Array Context::result(const Shape& shape, DType dtype) const {
  return allocator_->allocate_result(*this, shape, dtype);
}

void Context::synchronize() const { backend_of(*this).device.synchronize(*this); }

void copy_into(const Context& ctx, const Array& source, const Array& target) {
  const Checks check(ctx, "copy_into");
  check.array("source", source);
  check.array("target", target);
  check.shape("source", source, target.shape());
  if (is_integer(source.dtype()) || is_integer(target.dtype())) {
    check.dtype("source", source, target.dtype());
  }
  if (is_complex(source.dtype()) && !is_complex(target.dtype())) {
    fail<TypeError>("copy_into", source.dtype(), " would lose its imaginary part as ",
                    target.dtype());
  }
  if (source.size() > 0) backend_of(ctx).arrays.copy(ctx, source, target);
}

Array packed(const Context& ctx, const Array& array) { return packed(ctx, array, array.dtype()); }

Array packed(const Context& ctx, const Array& array, DType dtype) {
  if (!array.defined() || (array.is_packed() && array.dtype() == dtype)) return array;
  Array copy = ctx.empty(array.shape(), dtype);
  copy_into(ctx, array, copy);
  return copy;
}

Array to_device(const Context& ctx, const Array& array) {
  if (!array.defined() || array.device() == ctx.device()) return packed(ctx, array);
  if (array.device().is_cuda()) Checks(ctx, "to_device").device("the array", array.device());
  Array copy = ctx.empty(array.shape(), array.dtype());
  backend_of(ctx).device.transfer(ctx, packed(Context(), array), copy);
  return copy;
}

Array to_host(const Context& ctx, const Array& array) {
  if (!array.device().is_cuda()) return packed(Context(), array);
  Checks(ctx, "to_host").device("the array", array.device());
  Array copy = Context().empty(array.shape(), array.dtype());
  backend_of(ctx).device.transfer(ctx, packed(ctx, array), copy);
  return copy;
}

}  // namespace voxlace
