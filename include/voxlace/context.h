#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "voxlace/array.h"

namespace voxlace {

class Context;

/// Where a context's memory comes from. A front end passes its framework's allocator here.
class Allocator {
 public:
  virtual ~Allocator() = default;

  /// At least `bytes` (never zero), aligned to 64, usable in the order of the context's stream.
  /// The block may outlive the allocator, and be released on any thread.
  [[nodiscard]] virtual std::shared_ptr<void> allocate(const Context& ctx, std::size_t bytes) = 0;

  /// A packed array that an operator will return as features. Override it to make the
  /// framework's own kind of array.
  [[nodiscard]] virtual Array allocate_result(const Context& ctx, const Shape& shape, DType dtype);
};

/// An allocator that keeps released blocks for the next request until it and they are gone.
[[nodiscard]] std::shared_ptr<Allocator> make_pool_allocator(Device device);

/// What a call that would not otherwise wait does about a bad row or an overflow.
enum class OnFault : std::uint8_t {
  raise,  ///< waits, and throws. The default on the CPU
  spoil,  ///< makes float results NaN, and throws at the set's next wait. The default on a GPU
  log,    ///< only logs it, for a caller that checks every set before it reads a result
};

/// Where operators run: a device, a CUDA stream and an allocator. Cheap to copy.
///
/// On a GPU, operators queue their work on the stream and return, unless they say that they wait.
/// Coordinate sets and relations follow the rule for arrays: order two streams before the second
/// uses what the first has built.
class Context {
 public:
  /// With no allocator, the CPU uses the heap and a GPU a pool of this context's own.
  explicit Context(Device device = {}, void* stream = nullptr,
                   std::shared_ptr<Allocator> allocator = nullptr);

  /// The CPU with plain serial loops in double precision: the specification of the other back ends.
  [[nodiscard]] static Context reference();

  /// This context with `allocator`, unless it was made with an allocator of the caller's.
  [[nodiscard]] Context with_default_allocator(std::shared_ptr<Allocator> allocator) const;

  /// This context, whose GPU may round float32 operands of a convolution to TF32's 11 bits.
  [[nodiscard]] Context with_tf32(bool is_allowed = true) const;

  [[nodiscard]] Context with_on_fault(OnFault on_fault) const;

  /// Without them `result` is `empty`, for steps whose results the caller never sees.
  [[nodiscard]] Context with_results(bool are_seen) const;

  [[nodiscard]] Device device() const { return device_; }
  [[nodiscard]] void* stream() const { return stream_; }
  [[nodiscard]] bool is_reference() const { return is_reference_; }
  [[nodiscard]] bool allows_tf32() const { return allows_tf32_; }
  [[nodiscard]] OnFault on_fault() const { return on_fault_; }

  /// Packed arrays on this device. `result` is for features that go back to the caller.
  [[nodiscard]] Array empty(const Shape& shape, DType dtype) const;
  [[nodiscard]] Array zeros(const Shape& shape, DType dtype) const;
  [[nodiscard]] Array result(const Shape& shape, DType dtype) const;

  /// Waits for everything queued on the stream.
  void synchronize() const;

 private:
  Device device_;
  void* stream_;
  std::shared_ptr<Allocator> allocator_;
  bool has_callers_allocator_ = allocator_ != nullptr;
  bool is_reference_ = false;
  bool allows_tf32_ = false;
  bool has_results_ = true;
  OnFault on_fault_ = device_.is_cuda() ? OnFault::spoil : OnFault::raise;
};

/// Copies between arrays of one shape on the context's device, with any strides. Float types
/// convert to each other and to complex types, as those do to each other; integer types must match.
void copy_into(const Context& ctx, const Array& source, const Array& target);

/// `array` itself if it is packed and of that type; else such a copy.
[[nodiscard]] Array packed(const Context& ctx, const Array& array);
[[nodiscard]] Array packed(const Context& ctx, const Array& array, DType dtype);

/// A packed array on the context's device, from the host or from that device.
[[nodiscard]] Array to_device(const Context& ctx, const Array& array);

/// A packed host array, from the host or from the context's device. Waits for the stream.
[[nodiscard]] Array to_host(const Context& ctx, const Array& array);

template <class T>
[[nodiscard]] std::vector<T> to_vector(const Context& ctx, const Array& array) {
  const Array host = to_host(ctx, array);
  if (host.dtype() != dtype_of<T>()) {
    fail<TypeError>("to_vector", "the array holds ", host.dtype(), ", not ", dtype_of<T>());
  }
  return {host.data<T>(), host.data<T>() + host.size()};
}

}  // namespace voxlace
