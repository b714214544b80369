#pragma once

#include <cmath>
#include <cstdint>

#include "backends/portable/norm_training.h"
#include "backends/portable/per_channel.h"
#include "voxlace/layers.h"

namespace voxlace::portable {

/// `norm` with each array in the features' type or in its accumulator's.
inline Norm in_types_of(const Context& ctx, const Norm& norm, DType feature_dtype) {
  const auto converted = [&](const Array& values) {
    return values.dtype() == feature_dtype ? values
                                           : packed(ctx, values, accumulator_of(feature_dtype));
  };
  return {converted(norm.weight), converted(norm.bias), converted(norm.mean), converted(norm.var),
          norm.eps};
}

/// A batch norm whose mean and variance are given, as a mapping step of norm_training.h.
template <class T>
class GivenStatistics {
 public:
  using Sum = Accumulator<T>;
  static constexpr bool kReadsGrad = false;

  GivenStatistics() = default;

  /// `norm` comes from `in_types_of`, and outlives this.
  explicit GivenStatistics(const Norm& norm)
      : weight_(norm.weight),
        bias_(norm.bias),
        mean_(norm.mean),
        var_(norm.var),
        eps_(static_cast<Sum>(norm.eps)) {}

  [[nodiscard]] VOXLACE_HD bool defined() const { return var_.defined(); }

  [[nodiscard]] VOXLACE_HD Factors<Sum> at(std::int64_t channel) const {
#ifdef __CUDA_ARCH__
    const Sum inverse = rsqrt(var_.get(channel) + eps_);  // It rounds as PyTorch's norm does.
#else
    const Sum inverse = 1 / std::sqrt(var_.get(channel) + eps_);
#endif
    return {mean_.get(channel), weight_.get(channel, 1) * inverse, bias_.get(channel), inverse};
  }

  VOXLACE_HD Sum operator()(const Factors<Sum>& known, Sum value, Sum /*grad*/) const {
    return known.normed(value);
  }

 private:
  PerChannel<T> weight_;
  PerChannel<T> bias_;
  PerChannel<T> mean_;
  PerChannel<T> var_;
  Sum eps_ = 0;
};

}  // namespace voxlace::portable
