#pragma once

#include <optional>
#include <string_view>
#include <type_traits>

#include "framework.h"

// How a binding takes and returns arrays of any framework:
//
//   [](nb::handle feats, nb::handle scale) {
//     const auto [place, values] = to_operand(feats, "feats");
//     const Elementwise steps{.scale = to_optional_array(scale, "scale")};
//     return place.run([&](const Context& ctx) { return elementwise(ctx, values, steps); });
//   }

namespace voxlace::python {

/// A framework and a device: where a call runs, and what kind of arrays it returns.
class Place {
 public:
  /// Without `has_float32`, calls are spared asking the framework about TF32.
  Place(Framework& framework, Device device, bool has_float32 = true)
      : framework_(&framework), device_(device), may_use_tf32_(has_float32 && device.is_cuda()) {}

  [[nodiscard]] Device device() const { return device_; }

  /// Calls `work(ctx)` without the GIL, on the framework's stream and allocator. If that returns
  /// an Array, it goes through `to_python`.
  template <class Work>
  auto run(const Work& work) const {
    if constexpr (std::is_same_v<std::invoke_result_t<Work, Context>, Array>) {
      return to_python(run_released(work));
    } else {
      return run_released(work);
    }
  }

  /// Orders the framework's current stream after the one on which this object was last used. The
  /// sets and relations of one tensor share a Place, which so makes them safe on any stream.
  void enter() const;

  /// The framework's array on the same memory, for an array that nothing else will read.
  [[nodiscard]] nb::any to_python(const Array& array) const;
  /// That or, if anything else refers to the array, a copy. On a GPU it is also copied unless the
  /// framework made it, since only then can the framework track the streams that use it.
  [[nodiscard]] nb::any own_to_python(const Array& array) const;
  /// A copy of an array on this device.
  [[nodiscard]] nb::any copy_to_python(const Array& array) const;
  /// For an array that must not change: a read-only view if the framework has those, else a copy.
  [[nodiscard]] nb::any protected_to_python(const Array& array) const;

 private:
  [[nodiscard]] Context context() const;

  template <class Work>
  auto run_released(const Work& work) const {
    const Context ctx = may_use_tf32_ ? context().with_tf32(framework_->allows_tf32()) : context();
    const nb::gil_scoped_release released;
    // A framework that shares no stream may read results, or free arguments, as soon as we return.
    const bool must_wait = device_.is_cuda() && !framework_->manages(device_);
    if constexpr (std::is_void_v<std::invoke_result_t<Work, Context>>) {
      work(ctx);
      if (must_wait) ctx.synchronize();
    } else {
      auto result = work(ctx);
      if (must_wait) ctx.synchronize();
      return result;
    }
  }

  Framework* framework_;
  Device device_;
  bool may_use_tf32_;
  mutable std::optional<void*> last_stream_;
};

/// Views a Python array, and keeps it alive. `name` is the argument that errors blame.
[[nodiscard]] Array to_array(nb::handle array, std::string_view name);
/// The same, with None for an array that is not defined.
[[nodiscard]] Array to_optional_array(nb::handle array, std::string_view name);

/// For checks of shape, type and device: the values may not be the array's.
[[nodiscard]] Array to_layout(nb::handle array, std::string_view name);

/// The array that decides where a call runs.
struct Operand {
  Place place;
  Array array;
};
[[nodiscard]] Operand to_operand(nb::handle array, std::string_view name);

[[nodiscard]] Array copy_of(const Context& ctx, const Array& array);

/// Whether this thread's calls on the CPU use the reference back end.
[[nodiscard]] bool& uses_reference();

}  // namespace voxlace::python
