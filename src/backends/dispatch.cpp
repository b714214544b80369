// The choice of a back end, and the functions of context.h and device.h that run its kernels.

#include "backends/backend.h"
#include "core/checks.h"
#include "voxlace/context.h"

namespace voxlace {
namespace {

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

std::string describe(Device device) { return backend_of(device).device.describe(device); }

std::shared_ptr<Allocator> make_pool_allocator(Device device) {
  return backend_of(device).device.make_pool(device);
}

Array Context::zeros(const Shape& shape, DType dtype) const {
  Array array = empty(shape, dtype);
  backend_of(*this).device.fill_bytes(*this, array, 0);
  return array;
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
