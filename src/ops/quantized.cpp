#include "voxlace/quantized.h"

#include <algorithm>

#include "backends/backend.h"
#include "core/checks.h"
#include "voxlace/size_limits.h"

namespace voxlace {
namespace {

constexpr std::int64_t kWordBits = 32;

/// K, once the fields that are not arrays have passed their checks.
std::int64_t checked_taps(const Checks& check, const QuantizedWeight& q) {
  check.that(q.bits == 4 || q.bits == 8, "bits must be 4 or 8, but is ", q.bits);
  check.that(q.group_size == 32 || q.group_size == 64 || q.group_size == 128,
             "group_size must be 32, 64 or 128, but is ", q.group_size);
  for (const std::int64_t channels : {q.in_channels, q.out_channels}) {
    check.that(channels >= 1 && channels <= kMaxChannels, "a weight has 1 to ", kMaxChannels,
               " channels (kMaxChannels), not ", channels);
  }
  std::int64_t taps = 1;
  for (const std::int32_t size : q.kernel_size) {
    taps *= size;
    check.that(size >= 1 && taps <= kMaxTaps, "a weight has 1 to ", kMaxTaps,
               " taps (kMaxTaps), but its kernel_size is ", q.kernel_size);
  }
  check.that(q.layout != WeightLayout::linear || taps == 1,
             "a linear weight has one tap, but its kernel_size is ", q.kernel_size);
  check.that(q.layout != WeightLayout::dense || q.kernel_size.size() >= kMinDims,
             "a dense weight needs a kernel_size for each axis, but has ", q.kernel_size);
  return taps;
}

/// Between the stored shape and (K, words or groups, C_out), in either direction.
Array outputs_last(const Array& array) { return array.rows() == 1 ? array.swapaxes(1, 2) : array; }

/// The fields but the arrays, for a float weight of this shape.
QuantizedWeight describe(const Checks& check, const Shape& shape, const QuantizeOptions& options) {
  check.that(shape.size() >= 2 && shape.size() <= 2 + kMaxDims,
             "weight must have shape (C_out, C_in), (K, C_in, C_out) or (C_out, *kernel_size, "
             "C_in), not ",
             shape);
  const auto extent = [&](int axis) {
    return static_cast<std::int32_t>(std::min(shape[axis], kMaxTaps + 1));
  };
  QuantizedWeight q{{}, {}, {}, 0, options.bits, shape.back(), shape[0]};
  if (shape.size() == 3) {
    q.layout = WeightLayout::kernel_major;
    q.kernel_size[0] = extent(0);
    q.in_channels = shape[1];
    q.out_channels = shape[2];
  } else if (shape.size() > 3) {
    q.layout = WeightLayout::dense;
    q.kernel_size = Axes();
    for (int axis = 1; axis + 1 < shape.size(); ++axis) q.kernel_size.push_back(extent(axis));
  }
  q.group_size = options.group_size.value_or(q.in_channels >= 64 ? 64 : 32);
  return q;
}

/// The float weight's.
Shape shape_of(const QuantizedWeight& q) {
  if (q.layout == WeightLayout::kernel_major)
    return {q.weight.rows(), q.in_channels, q.out_channels};
  Shape shape{q.out_channels};
  if (q.layout == WeightLayout::dense) {
    for (const std::int32_t size : q.kernel_size) shape.push_back(size);
  }
  shape.push_back(q.in_channels);
  return shape;
}

/// `out` is float32 (K, C_in, C_out) or, for one tap, (C_out, C_in).
void restore(const Context& ctx, const QuantizedWeight& q, const Array& out) {
  const auto like_out = [&](const Array& array, DType dtype) {
    return packed(ctx, out.rank() == 2 ? array : outputs_last(array), dtype);
  };
  backend_of(ctx).arrays.dequantize(ctx, like_out(q.weight, DType::uint32),
                                    like_out(q.scales, DType::float32),
                                    like_out(q.biases, DType::float32), static_cast<int>(q.bits),
                                    static_cast<int>(q.group_size), out);
}

}  // namespace

QuantizedWeight quantize_weight(const Context& ctx, const Array& weight,
                                const QuantizeOptions& options) {
  const Checks check(ctx, "quantize_weight");
  check.floats("weight", weight);
  QuantizedWeight q = describe(check, weight.shape(), options);
  const std::int64_t taps = checked_taps(check, q);

  const Array rows =  // (K, C_out, C_in)
      packed(
          ctx,
          q.layout == WeightLayout::kernel_major
              ? weight.swapaxes(1, 2)
              : packed(ctx, weight).reshaped({q.out_channels, taps, q.in_channels}).swapaxes(0, 1),
          DType::float32);

  const std::int64_t groups = (q.in_channels + q.group_size - 1) / q.group_size;
  const DType dtype = weight.dtype() == DType::float16 ? DType::float16 : DType::float32;
  q.weight =
      ctx.empty({taps, q.out_channels, groups * q.group_size * q.bits / kWordBits}, DType::uint32);
  q.scales = ctx.empty({taps, q.out_channels, groups}, dtype);
  q.biases = ctx.empty(q.scales.shape(), dtype);
  const Array is_spoilt = ctx.zeros({1}, DType::int32);
  backend_of(ctx).arrays.quantize(ctx, rows, q, is_spoilt);
  for (Array* const array : {&q.weight, &q.scales, &q.biases}) {
    *array = packed(ctx, outputs_last(array->swapaxes(1, 2)));
  }
  check.that(to_vector<std::int32_t>(ctx, is_spoilt)[0] == 0,
             "weight has values that are not finite as float32, or so large that they would not be "
             "once restored");
  return q;
}

void check_quantized(const QuantizedWeight& weight) {
  const Checks check(weight.weight.device(), "QuantizedWeight");
  const std::int64_t taps = checked_taps(check, weight);
  check.dtype("weight", weight.weight, DType::uint32);
  check.floats("scales", weight.scales);
  check.dtype("biases", weight.biases, weight.scales.dtype());
  check.that(weight.scales.rank() == 3, "scales must have 3 axes, but has shape ",
             weight.scales.shape());
  // More groups than the channels need are padding too.
  const std::int64_t groups =
      std::clamp(weight.scales.shape()[taps == 1 ? 2 : 1],
                 (weight.in_channels + weight.group_size - 1) / weight.group_size, kMaxChannels);
  const auto stored = [&](std::int64_t count) {
    return taps == 1 ? Shape{1, weight.out_channels, count}
                     : Shape{taps, count, weight.out_channels};
  };
  check.shape("scales", weight.scales, stored(groups));
  check.shape("biases", weight.biases, stored(groups));
  check.shape("weight", weight.weight,
              stored(groups * weight.group_size * weight.bits / kWordBits));
}

Array dequantize_weight(const Context& ctx, const QuantizedWeight& weight,
                        std::optional<DType> dtype) {
  check_quantized(weight);
  Checks(ctx, "dequantize_weight").array("weight", weight.weight);
  Array out = ctx.result(shape_of(weight), dtype.value_or(weight.scales.dtype()));
  const std::int64_t taps = weight.weight.rows();
  // `out` in the order that a kernel writes.
  Array target = out;
  if (weight.layout != WeightLayout::kernel_major) {
    target = taps == 1 ? out.reshaped({weight.out_channels, weight.in_channels})
                       : out.reshaped({weight.out_channels, taps, weight.in_channels})
                             .swapaxes(0, 1)
                             .swapaxes(1, 2);
  }
  const bool is_direct = target.is_packed() && out.dtype() == DType::float32;
  const Array floats = is_direct ? target : ctx.empty(target.shape(), DType::float32);
  restore(ctx, weight, floats);
  if (!is_direct) copy_into(ctx, floats, target);
  return out;
}

Array dequantize_taps(const Context& ctx, const QuantizedWeight& weight, DType feature_dtype) {
  // A dense weight keeps its shape, for the convolution to compare with its kernel's.
  QuantizedWeight taps = weight;
  if (taps.layout == WeightLayout::linear) {
    check_quantized(weight);
    taps.layout = WeightLayout::kernel_major;
  }
  return dequantize_weight(ctx, taps, accumulator_of(feature_dtype));
}

}  // namespace voxlace
