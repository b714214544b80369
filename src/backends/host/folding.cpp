#include "backends/host/folding.h"

#include <vector>

#include "backends/portable/given_statistics.h"
#include "core/parallel.h"

namespace voxlace::host {

std::pair<Array, Array> folded(const Context& ctx, const Array& weight, const Array& bias,
                               const Norm& norm, DType feature_dtype) {
  if (!norm.var.defined()) return {weight, bias};
  const std::int64_t channels = weight.shape().back();
  const DType wide = accumulator_of(feature_dtype);
  const Array plain = packed(ctx, weight, wide);
  const Array scaled = ctx.empty(weight.shape(), wide);
  const Array shift = ctx.empty({channels}, wide);
  const Norm readable = portable::in_types_of(ctx, norm, feature_dtype);
  visit_float(feature_dtype, [&]<class T>() {
    using Sum = Accumulator<T>;
    const portable::GivenStatistics<T> statistics(readable);
    std::vector<Sum> scales(channels);
    for (std::int64_t channel = 0; channel < channels; ++channel) {
      const portable::Factors<Sum> factors = statistics.at(channel);
      scales[channel] = factors.scale;
      shift.data<Sum>()[channel] = factors.normed(portable::PerChannel<T>(bias).get(channel));
    }
    const Sum* source = plain.data<Sum>();
    Sum* target = scaled.data<Sum>();
    parallel_for(weight.size() / channels, ceil_div(32768, channels),
                 [&](std::int64_t begin, std::int64_t end) {
                   for (std::int64_t at = begin * channels; at < end * channels; at += channels) {
                     for (std::int64_t i = 0; i < channels; ++i)
                       target[at + i] = source[at + i] * scales[i];
                   }
                 });
  });
  return {scaled, shift};
}

}  // namespace voxlace::host
