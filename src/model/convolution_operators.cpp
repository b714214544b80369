#include "model/operators.h"
#include "voxlace/normalized_convolution.h"
#include "voxlace/size_limits.h"

namespace voxlace::model {
namespace {

std::int64_t groups_of(const Node& node) {
  return node.json.has("groups") ? node.json["groups"].integer(1, kMaxChannels) : 1;
}

LayerWeights layer_of(const Node& node, const KernelSpec& spec) {
  const int dims = spec.size.size();
  const std::int64_t taps = std::ssize(kernel_offsets(spec, dims)) / dims;
  const std::int64_t channels = node.inputs[0].channels;
  const std::int64_t groups = groups_of(node);
  const Array weight = node.weight(
      "weight", {taps, channels >= groups ? channels / groups : kAnyChannels, kAnyChannels});
  const std::int64_t outputs = weight.shape().back();
  if (channels % groups != 0 || outputs % groups != 0) {
    node.json.refuse("cannot split ", channels, " and ", outputs, " channels into ", groups,
                     " groups");
  }
  return {weight, node.optional_weight("bias", {outputs})};
}

Value convolution(Builder& builder, Node& node, const LayerWeights& layer, const Link& link) {
  return {PortKind::sparse, layer.weight.shape().back(), link.output,
          OpenConvolution{link, builder.close(node.inputs[0]), layer, groups_of(node)}};
}

Value normalized(Builder& builder, Node& node, const LayerWeights& layer, const Link& link) {
  const double eps = node.positive("eps", kNormalizationEps);
  const int weight = builder.constant(layer.weight);
  const int bias = builder.constant(layer.bias);
  Value result = over_link(builder, node, link, [=](const Frame& frame, const Array& feats) {
    return normalized_convolve(frame.ctx, link.in(frame), feats, frame.constant(weight),
                               frame.constant(bias), eps);
  });
  result.channels = layer.weight.shape().back();
  return result;
}

KernelSpec odd_kernel_of(Node& node) {
  KernelSpec spec = kernel_of(node);
  if (!is_submanifold(spec)) node.json.refuse("needs an odd kernel_size, but has ", spec.size);
  return spec;
}

/// One tap from each of `count` rows to itself, which lets the convolution's kernels multiply them.
KernelRelation relate_rows(const Context& ctx, std::int64_t count) {
  const Array cells = Context().zeros({count, 1 + kMinDims}, DType::int32);
  for (std::int64_t row = 0; row < count; ++row) {
    cells.data<std::int32_t>()[row * cells.cols() + 1] = static_cast<std::int32_t>(row);
  }
  return build_submanifold_kernel_relation(ctx, CoordinateSet(ctx, to_device(ctx, cells)),
                                           {.size = 1});
}

Array as_one_tap(const Array& matrix) {
  return {
      matrix.address(), matrix.dtype(), {1, matrix.rows(), matrix.cols()},
      matrix.device(),  matrix.owner(), {matrix.size(), matrix.strides()[0], matrix.strides()[1]}};
}

Value compile_conv(Builder& builder, Node& node) {
  const KernelSpec spec = kernel_of(node);
  const Link link = forward_link(builder, node, spec);
  return convolution(builder, node, layer_of(node, spec), link);
}

Value compile_subm_conv(Builder& builder, Node& node) {
  const KernelSpec spec = odd_kernel_of(node);
  return convolution(builder, node, layer_of(node, spec), forward_link(builder, node, spec));
}

Value compile_conv_transpose(Builder& builder, Node& node) {
  const KernelSpec spec = kernel_of(node);
  const LayerWeights layer = layer_of(node, spec);
  return convolution(builder, node, layer, transposed_link(builder, node, spec));
}

Value compile_normalized_subm_conv(Builder& builder, Node& node) {
  const KernelSpec spec = odd_kernel_of(node);
  return normalized(builder, node, layer_of(node, spec), forward_link(builder, node, spec));
}

Value compile_normalized_conv_transpose(Builder& builder, Node& node) {
  const KernelSpec spec = kernel_of(node);
  const LayerWeights layer = layer_of(node, spec);
  return normalized(builder, node, layer, transposed_link(builder, node, spec));
}

Value compile_linear(Builder& builder, Node& node) {
  Value& input = node.features(0);
  const Array weight = node.weight("weight", {input.weight_channels(), kAnyChannels});
  const LayerWeights layer{as_one_tap(weight), node.optional_weight("bias", {weight.cols()})};
  if (input.kind == PortKind::sparse) {
    return convolution(builder, node, layer, builder.forward(input.cells, kernel_of(node)));
  }
  if (input.row_relation == kNoSlot) {
    const Slot feats = builder.close(input);
    input.row_relation = builder.emit(StepKind::relation, {feats}, [=](const Frame& frame) {
      return relate_rows(frame.ctx, frame.get<Array>(feats).rows());
    });
    builder.program.steps.back().is_replayable = false;
  }
  const Value result = convolution(builder, node, layer, {input.row_relation, {}});
  return {PortKind::array, result.channels, {}, result.data, input.per_point, input.row_relation};
}

}  // namespace

std::vector<Operator> convolution_operators() {
  using enum Footprint;
  return {
      {"conv", compile_conv, 1, 2, kernel_and({"weight", "bias", "groups"}), finer},
      {"subm_conv",
       compile_subm_conv,
       1,
       1,
       {"weight", "bias", "groups", "kernel_size", "dilation"},
       finer},
      {"conv_transpose", compile_conv_transpose, 1, 2, kernel_and({"weight", "bias", "groups"}),
       coarser},
      {"normalized_subm_conv",
       compile_normalized_subm_conv,
       1,
       1,
       {"weight", "bias", "eps", "kernel_size", "dilation"},
       finer},
      {"normalized_conv_transpose", compile_normalized_conv_transpose, 1, 2,
       kernel_and({"weight", "bias", "eps"}), coarser},
      {"linear", compile_linear, 1, 1, {"weight", "bias"}, in_place},
  };
}

}  // namespace voxlace::model
