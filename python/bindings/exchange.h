#pragma once

#include <dlpack/dlpack.h>

#include <memory>
#include <string_view>

#include "bindings.h"
#include "voxlace/array.h"

// Between Array and DLPack or a Python buffer, without copies.

namespace voxlace::python {

/// A deleter that drops a reference to a Python object, from any thread.
struct DropReference {
  void operator()(void* object) const noexcept;
};

/// Keeps `object` alive for as long as the result is.
[[nodiscard]] inline std::shared_ptr<void> keep(nb::handle object) {
  return {object.inc_ref().ptr(), DropReference{}};
}

/// `name` is the argument that errors blame.
[[nodiscard]] Array from_dlpack(const DLTensor& tensor, std::shared_ptr<void> owner,
                                std::string_view name);
[[nodiscard]] Array from_capsule(nb::handle capsule, std::string_view name);
/// For an array whose buffer lasts as long as it does. Not defined unless that holds aligned values
/// of a common type.
[[nodiscard]] Array from_buffer(nb::handle array);

/// Points into `array`, which must outlive it.
[[nodiscard]] DLTensor dlpack_view(const Array& array);

/// A DLManagedTensor, versioned or not, that shares `array` until its consumer releases it.
template <class Managed>
[[nodiscard]] Managed* to_dlpack(const Array& array) {
  struct Shared : Managed {
    Array array;
  };
  auto* shared = new Shared{{}, array};  // NOLINT(bugprone-invalid-enum-default-initialization)
  if constexpr (requires { shared->version; }) shared->version = {DLPACK_MAJOR_VERSION, 0};
  shared->dl_tensor = dlpack_view(shared->array);
  shared->deleter = [](Managed* self) { delete static_cast<Shared*>(self); };
  return shared;
}

}  // namespace voxlace::python
