#include "linear/systems.h"

#include <algorithm>
#include <optional>

#include "linear/vector.h"

namespace voxlace::linear {
namespace {

/// Whether input in some systems leaves exact zeros in the others. Any two systems differ in a bit
/// of their numbers, and the input is in those where one bit is set, or where it is clear.
bool keeps_apart(const Context& ctx, const LinearMap& map, bool is_symmetric,
                 const Systems& systems) {
  const Vector noise = Vector::noise(ctx, map.in_types(), 0, systems);
  PerSystem is_fed(systems.count());
  for (std::size_t bit = 1; bit < is_fed.size(); bit *= 2) {
    for (std::size_t i = 0; i < is_fed.size(); ++i) is_fed[i] = (i & bit) != 0 ? 1 : 0;
    for (int turn = 0; turn < (is_symmetric ? 1 : 2); ++turn, is_fed = 1.0 - is_fed) {
      const PerSystem leaks = noise.times(is_fed).through(map).magnitude() * (1.0 - is_fed);
      if (leaks.sum() != 0) return false;
    }
  }
  return true;
}

/// The extent that all `types` have on `axis`, which is negative if it counts from the end.
std::optional<std::int64_t> common_extent(const Types& types, int axis) {
  const auto extent = [&](const Spec& spec) {
    return spec.shape[axis < 0 ? spec.shape.size() + axis : axis];
  };
  const std::int64_t first = extent(types.front());
  const auto agrees = [&](const Spec& spec) { return extent(spec) == first; };
  return first > 0 && std::ranges::all_of(types, agrees) ? std::optional(first) : std::nullopt;
}

Systems renumbered(Systems systems) {
  for (std::int64_t next = 0; Systems::Split& split : systems.splits) {
    split.first = next;
    next += split.items * split.columns;
  }
  return systems;
}

}  // namespace

Systems independent_systems(const Context& ctx, const std::vector<LinearMap>& maps,
                            bool are_symmetric) {
  const Types& in = maps.front().in_types();
  const Types& out = maps.front().out_types();
  Systems found;
  if (in.empty() || out.empty()) return found;
  const auto adopt = [&](const Systems& finer) {
    const auto fits = [&](const LinearMap& map) {
      return keeps_apart(ctx, map, are_symmetric, finer);
    };
    if (finer.count() > found.count() && !std::ranges::all_of(maps, fits)) return false;
    found = finer;
    return true;
  };

  if (in.size() == out.size()) adopt(renumbered({std::vector<Systems::Split>(in.size())}));
  for (std::size_t i = 0; i < found.splits.size(); ++i) {
    Types types = found.splits.size() == 1 ? in : Types{in[i], out[i]};
    if (found.splits.size() == 1) types.insert(types.end(), out.begin(), out.end());
    const auto split_along = [&](int axis) {
      const std::optional<std::int64_t> extent = common_extent(types, axis);
      if (!extent) return false;
      Systems finer = found;
      (axis < 0 ? finer.splits[i].columns : finer.splits[i].items) *= *extent;
      return adopt(renumbered(finer));
    };
    // One axis stays, for the rows.
    const auto rank_of = [](const Spec& spec) { return spec.shape.size(); };
    int spare = rank_of(std::ranges::min(types, {}, rank_of)) - 1;
    for (int axis = -1; spare > 0 && split_along(axis); --axis) --spare;
    for (int axis = 0; spare > 0 && split_along(axis); ++axis) --spare;
  }
  return found;
}

}  // namespace voxlace::linear
