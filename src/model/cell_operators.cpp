// A coordinate set on its own, for other nodes to take as their target.

#include <algorithm>

#include "coords/derived_sets.h"
#include "model/operators.h"
#include "voxlace/dense.h"
#include "voxlace/size_limits.h"

namespace voxlace::model {
namespace {

enum class Destination : std::uint8_t { parents, reached, children };

/// Where new cells are clipped: to fixed bounds, or to ones that follow the source's extent.
struct Clipping {
  std::optional<Bounds> bounds{};
  std::optional<Axes> margin{};

  [[nodiscard]] std::optional<Bounds> for_source(const Context& ctx, const CoordinateSet& source,
                                                 const Axes& stride) const {
    if (!margin) return bounds;
    const DenseGrid box = enclosing_grid(ctx, source);
    Axes upper;
    for (int axis = 0; axis < source.dims(); ++axis) {
      const std::int64_t last =
          std::int64_t{box.origin[axis]} + box.shape[axis] - 1 + (*margin)[axis];
      const std::int64_t end = last < 0 ? 0 : last / stride[axis] + 1;
      upper.push_back(static_cast<std::int32_t>(std::min<std::int64_t>(end, INT32_MAX)));
    }
    return Bounds{0, upper};
  }
};

Clipping clipping_of(const Node& node, int dims, Destination to) {
  const auto read = [&](std::string_view key) {
    return read_axes(node.json, key, dims, -kMaxReach, 0);
  };
  const bool is_fixed = node.json.has("upper");
  if (node.json.has("lower") && !is_fixed) node.json.refuse("has a lower bound, but no upper one");
  if (is_fixed && to == Destination::parents) node.json.refuse("cannot clip parents");
  if (!node.json.has("margin"))
    return is_fixed ? Clipping{Bounds{read("lower"), read("upper")}} : Clipping();
  if (is_fixed || to != Destination::reached) {
    node.json.refuse("has a margin, which only reached cells without bounds take");
  }
  return {.margin = read("margin")};
}

bool divides(const Axes& step, const Axes& stride) {
  return std::ranges::equal(step, stride, [](int part, int whole) { return whole % part == 0; });
}

}  // namespace

Value compile_cells(Builder& builder, Node& node) {
  const Cells source = node.cells(0);
  const KernelSpec spec = kernel_of(node);
  const auto to = node.choice<Destination>("to", {"parents", "reached", "children"});
  const Clipping clipping = clipping_of(node, source.dims(), to);
  const bool to_finer = to == Destination::children;
  // Children that would be finer than stride 1 have stride 1.
  const Axes stride =
      to_finer && !divides(spec.stride, source.stride) ? spec.stride : source.stride;
  const Cells cells{builder.new_slot(), node.checked([&] {
                      return stride_across(stride, spec.stride, to_finer, "cells");
                    })};

  const auto derive = [=](Frame& frame) {
    CoordinateSet set = frame.get<CoordinateSet>(source.slot);
    if (set.stride() != stride) {
      set.check(frame.ctx);  // The new set knows nothing of its faults.
      set = CoordinateSet(frame.ctx, set.coords(),
                          {stride, set.is_padded() ? set.active_rows(frame.ctx) : Array()});
    }
    const OutputOptions options{to == Destination::reached ? Support::reached : Support::parents,
                                clipping.for_source(frame.ctx, set, spec.stride),
                                frame.capacity(cells.slot)};
    frame.slots[cells.slot] = (to_finer ? finer_set : coarser_set)(frame.ctx, set, spec, options);
  };
  if (to == Destination::parents) builder.add_level(source, cells);
  builder.program.steps.push_back({StepKind::cells, {source.slot}, {cells.slot}, derive});
  builder.program.steps.back().is_replayable = !clipping.margin && stride == source.stride;
  const Slot zeros = builder.emit(StepKind::layer, {cells.slot}, [=](const Frame& frame) {
    return frame.ctx.zeros({frame.get<CoordinateSet>(cells.slot).rows(), 1}, frame.dtype);
  });
  return {PortKind::sparse, 1, cells, zeros};
}

}  // namespace voxlace::model
