#include "backends/cpu/convolution.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "backends/cpu/kernels.h"
#include "backends/cpu/microkernels.h"
#include "backends/host/folding.h"
#include "core/parallel.h"

namespace voxlace::cpu {
namespace {

/// Writes a tap's (C_in, C_out) weights into panels of `depth` by `width` words, with zeros in the
/// padding. `word_at(k, column)` is asked for the `words` by `columns` that are real.
template <class Real, class Source>
void write_panels(const PanelFormat& format, Real* panels, std::int64_t depth, std::int64_t width,
                  std::int64_t words, std::int64_t columns, const Source& word_at) {
  for (std::int64_t first = 0; first < width; first += format.panel_width) {
    const std::int64_t stride = std::min(format.panel_width, width - first);
    for (std::int64_t k = 0; k < depth; ++k, panels += stride) {
      const std::int64_t real = k < words ? std::min(stride, columns - first) : 0;
      for (std::int64_t i = 0; i < real; ++i) panels[i] = word_at(k, first + i);
      for (std::int64_t i = real; i < stride; ++i) panels[i] = 0;
    }
  }
}

/// It does not stop early, and so compiles to vectors.
template <class Real>
bool are_finite(const Real* values, std::int64_t count) {
  int faults = 0;
  for (std::int64_t i = 0; i < count; ++i) faults |= std::isfinite(values[i]) ? 0 : 1;
  return faults == 0;
}

/// From weights of the type of the sums, or for words of two values from bfloat16.
template <class Real>
void pack_panels(const Context& ctx, const PanelFormat& format, const Array& weight,
                 PackedWeight& out) {
  const std::int64_t channels = weight.shape()[1];
  const std::int64_t columns = weight.shape()[2];
  const std::int64_t words = ceil_div(channels, format.word_values);
  const std::int64_t depth = round_up(words, format.depth_step);
  const std::int64_t width = round_up(columns, format.lanes);
  const Shape steps = weight.strides();
  out.values = ctx.empty({weight.rows(), depth, width}, dtype_of<Real>());
  std::atomic<bool> is_finite = format.word_values == 1;
  const auto pack_tap = [&](std::int64_t tap) {
    Real* panels = out.values.data<Real>() + tap * depth * width;
    const auto write = [&](const auto& word_at) {
      write_panels(format, panels, depth, width, words, columns, word_at);
      if (is_finite && !are_finite(panels, depth * width)) is_finite = false;
    };
    const auto reader = [&]<class T>(const T* first) {
      return [first = first + tap * steps[0], down = steps[1], across = steps[2]](
                 std::int64_t k, std::int64_t column) { return first[k * down + column * across]; };
    };
    if (format.word_values == 1) return write(reader(weight.data<Real>()));
    write([value_at = reader(weight.data<BFloat16>()), channels](std::int64_t k,
                                                                 std::int64_t column) {
      const std::uint32_t second = 2 * k + 1 < channels ? value_at(2 * k + 1, column).bits : 0;
      return same_bits<float>(second << 16 | value_at(2 * k, column).bits);
    });
  };
  parallel_for(weight.rows(), ceil_div(32768, depth * width),
               [&](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t tap = begin; tap < end; ++tap) pack_tap(tap);
               });
  out.is_finite = is_finite;
}

void pack_layer(const Context& ctx, const UnpackedLayer& layer, PackedWeight& out) {
  const auto [weight, bias] = host::folded(ctx, layer.weight, layer.bias, layer.norm, out.dtype);
  best_target().visit(out.dtype, [&]<class Real>(const Microkernels<Real>& kernels) {
    Array values = weight.dtype() == out.dtype ? weight : packed(ctx, weight, out.dtype);
    if (is_half(out.dtype) && kernels.format.word_values == 1)
      values = packed(ctx, values, DType::float32);
    pack_panels<Real>(ctx, kernels.format, values, out);
  });
  if (!bias.defined()) return;
  out.bias = ctx.zeros({out.values.shape()[2]}, out.values.dtype());
  copy_into(ctx, bias, out.bias.slice(0, 0, out.out_channels));
}

struct Convolution final : ConvolutionKernels {
  void pack(const Context& ctx, std::span<const UnpackedLayer> layers,
            std::span<PackedWeight> out) const override {
    for (std::size_t i = 0; i < layers.size(); ++i) pack_layer(ctx, layers[i], out[i]);
  }

  void forward(const Context& ctx, const KernelRelation& relation, const Array& feats,
               const PackedWeight& weight, const Epilogue& epilogue,
               const Array& out) const override {
    cpu::forward(ctx, relation, feats, weight, epilogue, out);
  }

  void weight_grad(const Context& ctx, const KernelRelation& relation, const Array& feats,
                   const Array& grad, const Array& out) const override {
    cpu::weight_grad(ctx, relation, feats, grad, out);
  }
};

}  // namespace

const ConvolutionKernels& convolution_kernels() {
  static const Convolution kernels;
  return kernels;
}

}  // namespace voxlace::cpu
