// A coordinate set on its own, for other nodes to take as their target.

#include <algorithm>

#include "coords/derived_sets.h"
#include "core/arithmetic.h"
#include "model/operators.h"
#include "voxlace/dense.h"
#include "voxlace/selection.h"
#include "voxlace/size_limits.h"

namespace voxlace::model {
namespace {

enum class Destination : std::uint8_t { parents, reached, children };

/// Where new cells are clipped: to fixed bounds, to ones that a run computes, or to ones that
/// follow the source's extent.
struct Clipping {
  std::optional<Bounds> bounds{};
  /// The lower bounds, and then the upper ones.
  Slot computed = kNoSlot;
  std::optional<Axes> margin{};

  [[nodiscard]] bool is_fixed() const { return computed == kNoSlot && !margin; }

  [[nodiscard]] std::optional<Bounds> for_source(const Frame& frame, const CoordinateSet& source,
                                                 const Axes& stride) const {
    if (computed != kNoSlot) return read_bounds(frame, source.dims());
    if (!margin) return bounds;
    const DenseGrid box = enclosing_grid(frame.ctx, source);
    // Where some cell is negative, the bounds widen to hold every cell's parent.
    const bool widens = std::ranges::any_of(box.origin, [](int lowest) { return lowest < 0; });
    Axes lower;
    Axes upper;
    for (int axis = 0; axis < source.dims(); ++axis) {
      const auto parent = [step = stride[axis]](std::int64_t cell) {
        const auto below = floor_div<std::int64_t>(cell, step);
        return static_cast<std::int32_t>(std::clamp<std::int64_t>(below, INT32_MIN, INT32_MAX - 1));
      };
      const std::int64_t highest = std::int64_t{box.origin[axis]} + box.shape[axis] - 1;
      const int beyond = widens ? std::max((*margin)[axis], 0) : (*margin)[axis];
      lower.push_back(parent(box.origin[axis]));
      upper.push_back(std::max(parent(highest + beyond) + 1, lower[axis]));
    }
    return Bounds{lower, upper};
  }

  [[nodiscard]] Bounds read_bounds(const Frame& frame, int dims) const {
    const std::vector ends = to_vector<std::int32_t>(frame.ctx, frame.get<Array>(computed));
    if (std::ssize(ends) != std::int64_t{2} * dims) {
      fail<ValueError>("model", "cells need ", 2 * dims, " bounds, but got ", ends.size());
    }
    Axes lower;
    Axes upper;
    for (int axis = 0; axis < dims; ++axis) {
      lower.push_back(ends[axis]);
      upper.push_back(ends[dims + axis]);
    }
    return {lower, upper};
  }
};

Clipping clipping_of(Builder& builder, Node& node, int dims, Destination to) {
  const auto read = [&](std::string_view key) {
    return read_axes(node.json, key, dims, -kMaxReach, 0);
  };
  const bool is_fixed = node.json.has("upper");
  if (node.json.has("lower") && !is_fixed) node.json.refuse("has a lower bound, but no upper one");
  const bool is_computed = node.inputs.size() > 1;
  if ((is_fixed || is_computed) && to == Destination::parents) {
    node.json.refuse("cannot clip parents");
  }
  if (is_computed) {
    if (is_fixed || node.json.has("margin")) node.json.refuse("has bounds beside its second input");
    return {.computed = node.list(builder, 1)};
  }
  if (!node.json.has("margin"))
    return is_fixed ? Clipping{Bounds{read("lower"), read("upper")}} : Clipping();
  if (is_fixed || to != Destination::reached) {
    node.json.refuse("has a margin, which only reached cells without bounds take");
  }
  return {.margin = read("margin")};
}

/// The grid that a network was written for. Clipping would lose the cells outside it.
struct Domain {
  Axes shape;
  /// For the cells beyond each of its faces.
  std::vector<Slot> outside;

  void check(Frame& frame, const CoordinateSet& set) const {
    if (frame.capacities != nullptr) return check_later(frame, set);
    const DenseGrid box = enclosing_grid(frame.ctx, set);
    for (int axis = 0; axis < set.dims(); ++axis) {
      const std::int64_t last = std::int64_t{box.origin[axis]} + box.shape[axis] - 1;
      if (box.origin[axis] >= 0 && last < shape[axis]) continue;
      fail<ValueError>("model", "would lose the cell ",
                       last < shape[axis] ? box.origin[axis] : last, " of axis ", axis,
                       ", since its network keeps only the cells 0 to ", shape[axis] - 1,
                       " there. Move or crop the input, or export the network with an origin and "
                       "a spatial shape that hold it");
    }
  }

  /// A padded run cannot wait. These sets have no room, so any cell in one is a fault.
  void check_later(Frame& frame, const CoordinateSet& set) const {
    for (int face = 0; face < std::ssize(outside); ++face) {
      Axes lowest;
      Axes highest;
      for (int axis = 0; axis < set.dims(); ++axis) {
        lowest.push_back(face == 2 * axis ? shape[axis] : INT32_MIN);
        highest.push_back(face == 2 * axis + 1 ? -1 : INT32_MAX);
      }
      frame.slots[outside[face]] = select_box(frame.ctx, set, lowest, highest, 0).set;
    }
  }
};

bool divides(const Axes& step, const Axes& stride) {
  return std::ranges::equal(step, stride, [](int part, int whole) { return whole % part == 0; });
}

Value compile_cells(Builder& builder, Node& node) {
  const Cells source = node.cells(0);
  const KernelSpec spec = kernel_of(node);
  const auto to = node.choice<Destination>("to", {"parents", "reached", "children"});
  const Clipping clipping = clipping_of(builder, node, source.dims(), to);
  const bool to_finer = to == Destination::children;
  // Children that would be finer than stride 1 have stride 1.
  const Axes stride =
      to_finer && !divides(spec.stride, source.stride) ? spec.stride : source.stride;
  // A layer's own set is quickest to build together with its relation.
  const bool has_taps = node.json.has("kernel_size") || node.json.has("offsets");
  const bool is_plain = to != Destination::reached && clipping.is_fixed() && !clipping.bounds &&
                        stride == source.stride && !node.json.has("within");
  if (has_taps && is_plain && !spec.stride.all_equal(1)) {
    const Link link = node.checked([&] {
      return to_finer ? builder.transposed(source, spec) : builder.forward(source, spec);
    });
    return builder.target(link.output);
  }
  const Cells cells{builder.new_slot(), node.checked([&] {
                      return stride_across(stride, spec.stride, to_finer, "cells");
                    })};

  std::vector<Slot> writes{cells.slot};
  std::optional<Domain> domain;
  if (node.json.has("within")) {
    for (int face = 0; face < 2 * source.dims(); ++face) writes.push_back(builder.new_slot());
    domain = {read_axes(node.json, "within", source.dims(), 1, 1),
              {writes.begin() + 1, writes.end()}};
  }

  const auto derive = [=](Frame& frame) {
    CoordinateSet set = frame.get<CoordinateSet>(source.slot);
    if (domain) domain->check(frame, set);
    if (set.stride() != stride) {
      set.check(frame.ctx);  // The new set knows nothing of its faults.
      set = CoordinateSet(frame.ctx, set.coords(),
                          {stride, set.is_padded() ? set.active_rows(frame.ctx) : Array()});
    }
    const OutputOptions options{to == Destination::reached ? Support::reached : Support::parents,
                                clipping.for_source(frame, set, spec.stride),
                                frame.capacity(cells.slot)};
    // A manager keeps the set, and the relation that a layer is about to ask for.
    frame.slots[cells.slot] =
        frame.manager != nullptr && has_taps
            ? relation_to_new_cells(frame, to_finer, set, spec, options).output()
            : (to_finer ? finer_set : coarser_set)(frame.ctx, set, spec, options);
  };
  if (to == Destination::parents) builder.add_level(source, cells);
  builder.program.steps.push_back(
      {StepKind::cells, {source.slot, clipping.computed}, writes, derive});
  builder.program.steps.back().is_replayable = clipping.is_fixed() && stride == source.stride;
  return builder.target(cells);
}

Footprint footprint_of_cells(const io::JsonValue& node) {
  if (node.has("margin") || node.texts("inputs").size() > 1) return Footprint::anywhere;
  return node["to"].text() == "children" ? Footprint::coarser : Footprint::finer;
}

}  // namespace

std::vector<Operator> cell_operators() {
  return {
      {"cells", compile_cells, 1, 2, kernel_and({"to", "lower", "upper", "margin", "within"}),
       footprint_of_cells},
  };
}

}  // namespace voxlace::model
