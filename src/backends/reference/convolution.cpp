#include "backends/host/folding.h"
#include "backends/host/pair_lists.h"
#include "backends/reference/kernels.h"
#include "voxlace/layers.h"

namespace voxlace::reference {
namespace {

Array widened(const Context& ctx, const Array& array) { return packed(ctx, array, DType::float64); }

/// Counts rows over all axes but the last.
double* row_of(const Array& array, std::int64_t row) {
  return array.data<double>() + row * array.shape().back();
}

void add_scaled(double* sums, double factor, const double* values, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) sums[i] += factor * values[i];
}

void pack_layer(const Context& ctx, const UnpackedLayer& layer, PackedWeight& out) {
  const auto [weight, bias] = host::folded(ctx, layer.weight, layer.bias, layer.norm, out.dtype);
  out.values = ctx.empty(weight.shape(), out.dtype);
  copy_into(ctx, weight, out.values);
  if (!bias.defined()) return;
  out.bias = ctx.empty(bias.shape(), accumulator_of(out.dtype));
  copy_into(ctx, bias, out.bias);
}

struct Convolution final : ConvolutionKernels {
  void pack(const Context& ctx, std::span<const UnpackedLayer> layers,
            std::span<PackedWeight> out) const override {
    for (std::size_t i = 0; i < layers.size(); ++i) pack_layer(ctx, layers[i], out[i]);
  }

  void forward(const Context& ctx, const KernelRelation& relation, const Array& feats,
               const PackedWeight& weight, const Epilogue& epilogue,
               const Array& out) const override {
    const std::int64_t c_in = weight.in_channels;
    const Array x = widened(ctx, feats);
    const Array w = widened(ctx, weight.values);
    const Array sums = ctx.zeros(out.shape(), DType::float64);
    const host::Edges edges(relation);
    edges.for_each([&](std::int64_t in, std::int64_t row, std::int64_t tap) {
      for (std::int64_t i = 0; i < c_in; ++i) {
        add_scaled(row_of(sums, row), row_of(x, in)[i], row_of(w, tap * c_in + i), out.cols());
      }
    });

    Array values = elementwise(ctx, sums, {.shift = weight.bias});
    if (epilogue.norm.defined()) {
      const Array stored = packed(ctx, values, out.dtype());
      values = widened(ctx, apply_epilogue(ctx, stored, {.norm = epilogue.norm}));
    }
    const Array finished =
        elementwise(ctx, values,
                    {.residual = widened(ctx, epilogue.residual),
                     .activation = {epilogue.relu ? ActivationKind::relu : ActivationKind::none}});
    for (std::int64_t position = edges.out_present; position < out.rows(); ++position) {
      std::fill_n(row_of(finished, edges.out_rows[position]), out.cols(), 0.0);
    }
    copy_into(ctx, finished, out);
  }

  void weight_grad(const Context& ctx, const KernelRelation& relation, const Array& feats,
                   const Array& grad, const Array& out) const override {
    const std::int64_t c_in = feats.cols();
    const Array x = widened(ctx, feats);
    const Array g = widened(ctx, grad);
    const Array sums = ctx.zeros(out.shape(), DType::float64);
    host::Edges(relation).for_each([&](std::int64_t in, std::int64_t row, std::int64_t tap) {
      for (std::int64_t i = 0; i < c_in; ++i) {
        add_scaled(row_of(sums, tap * c_in + i), row_of(x, in)[i], row_of(g, row), grad.cols());
      }
    });
    copy_into(ctx, sums, out);
  }
};

}  // namespace

const ConvolutionKernels& convolution_kernels() {
  static const Convolution kernels;
  return kernels;
}

}  // namespace voxlace::reference
