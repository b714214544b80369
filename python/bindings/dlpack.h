#pragma once

#include <cstdint>

// The part of DLPack 1's C interface that voxlace uses. Distributions package DLPack 0.6, which has
// neither versioned tensors nor the exchange table.

namespace voxlace::python::dlpack {

inline constexpr std::int32_t kCpu = 1;
inline constexpr std::int32_t kCuda = 2;
inline constexpr std::int32_t kPinnedCpu = 3;
inline constexpr std::int32_t kManagedCuda = 13;

struct Version {
  std::uint32_t major = 1;
  std::uint32_t minor = 0;
};

struct ElementType {
  enum Code : std::uint8_t { kSigned = 0, kUnsigned = 1, kFloat = 2, kBfloat = 4, kComplex = 5 };

  std::uint8_t code = 0;
  std::uint8_t bits = 0;
  std::uint16_t lanes = 1;

  friend bool operator==(const ElementType&, const ElementType&) = default;
};

struct Tensor {
  void* data = nullptr;
  std::int32_t device_type = kCpu;
  std::int32_t device_index = 0;
  std::int32_t rank = 0;
  ElementType type;
  const std::int64_t* shape = nullptr;
  /// In elements; null means packed.
  const std::int64_t* strides = nullptr;
  std::uint64_t byte_offset = 0;
};

struct LegacyTensor {
  static constexpr const char* kCapsuleName = "dltensor";

  Tensor tensor;
  void* owner = nullptr;
  void (*release)(LegacyTensor*) = nullptr;
};

struct VersionedTensor {
  static constexpr const char* kCapsuleName = "dltensor_versioned";

  Version version;
  void* owner = nullptr;
  void (*release)(VersionedTensor*) = nullptr;
  std::uint64_t flags = 0;
  Tensor tensor;
};

/// A framework's C entry points. Each returns 0 on success; all but `allocate` need the GIL, and
/// set a Python error when they fail. `view` may be null.
struct ExchangeTable {
  static constexpr const char* kCapsuleName = "dlpack_exchange_api";

  Version version;
  const ExchangeTable* older;
  int (*allocate)(Tensor* prototype, VersionedTensor** out, void* error_state,
                  void (*set_error)(void* error_state, const char* kind, const char* message));
  int (*from_python)(void* object, VersionedTensor** out);
  int (*to_python)(VersionedTensor* tensor, void** object);
  int (*view)(void* object, Tensor* out);
  int (*current_stream)(std::int32_t device_type, std::int32_t device_index, void** stream);
};

}  // namespace voxlace::python::dlpack
