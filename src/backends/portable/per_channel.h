#pragma once

#include <cstdint>

#include "core/arithmetic.h"
#include "voxlace/array.h"

namespace voxlace::portable {

/// A value for each channel, of the features' type `T` or of its accumulator's. It may be absent.
template <class T>
class PerChannel {
 public:
  using Wide = Accumulator<T>;

  PerChannel() = default;

  explicit PerChannel(const Array& array)
      : values_(array.address()),
        step_(array.defined() ? array.strides()[0] : 0),
        is_wide_(array.dtype() != dtype_of<T>()) {}

  [[nodiscard]] VOXLACE_HD bool defined() const { return values_ != nullptr; }

  [[nodiscard]] VOXLACE_HD Wide get(std::int64_t channel, Wide absent = 0) const {
    if (!defined()) return absent;
    if (is_wide_) return static_cast<const Wide*>(values_)[channel * step_];
    return static_cast<const T*>(values_)[channel * step_];
  }

  template <class Sum>
  VOXLACE_HD void set(std::int64_t channel, Sum value) const {
    if (!defined()) return;
    if (is_wide_) {
      static_cast<Wide*>(values_)[channel * step_] = static_cast<Wide>(value);
    } else {
      static_cast<T*>(values_)[channel * step_] = rounded<T>(value);
    }
  }

 private:
  void* values_ = nullptr;
  std::int64_t step_ = 0;
  bool is_wide_ = false;
};

}  // namespace voxlace::portable
