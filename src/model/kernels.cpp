// A node's kernel, and the relation that it asks for.

#include "model/operators.h"
#include "voxlace/size_limits.h"

namespace voxlace::model {
namespace {

std::vector<std::int32_t> offsets_of(const io::JsonValue& node, int dims) {
  std::vector<std::int32_t> offsets;
  if (!node.has("offsets")) return offsets;
  if (node.has("kernel_size")) node.refuse("cannot have a kernel_size beside offsets");
  for (const io::JsonValue& tap : node["offsets"].items()) {
    const Axes steps = per_axis<std::int32_t>(
        tap, dims, [](const io::JsonValue& step) { return step.integer(-kMaxReach, kMaxReach); });
    offsets.insert(offsets.end(), steps.begin(), steps.end());
  }
  if (offsets.empty()) node.refuse("needs at least one tap in its offsets");
  return offsets;
}

}  // namespace

std::vector<std::string_view> kernel_and(std::vector<std::string_view> attributes) {
  attributes.insert(attributes.end(), {"kernel_size", "stride", "padding", "dilation", "offsets"});
  return attributes;
}

KernelSpec kernel_of(const io::JsonValue& node, int dims) {
  return {.size = read_axes(node, "kernel_size", dims, 1, 1),
          .stride = read_axes(node, "stride", dims, 1, 1),
          .padding = read_axes(node, "padding", dims, -kMaxReach, 0),
          .dilation = read_axes(node, "dilation", dims, 1, 1),
          .offsets = offsets_of(node, dims)};
}

KernelSpec kernel_of(Node& node) {
  const int dims = node.cells(0).dims();
  const KernelSpec spec = kernel_of(node.json, dims);
  return node.checked([&] { return spec.spelled_out(dims); });
}

Link forward_link(Builder& builder, Node& node, const KernelSpec& spec) {
  const Cells& fine = node.cells(0);
  if (node.inputs.size() > 1) return builder.onto(fine, node.cells(1), spec);
  return node.checked([&] { return builder.forward(fine, spec); });
}

Link transposed_link(Builder& builder, Node& node, const KernelSpec& spec) {
  const Cells& coarse = node.cells(0);
  if (node.inputs.size() == 1)
    return node.checked([&] { return builder.transposed(coarse, spec); });
  return builder.back_onto(coarse, node.cells(1), spec);
}

}  // namespace voxlace::model
