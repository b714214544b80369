#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string_view>

#include "core/checks.h"
#include "voxlace/neighbors.h"

namespace voxlace {

/// Either kind of options, checked. `where` names the call in messages.
struct NeighborSpec {
  std::string_view where;
  double radius;
  std::int32_t most;
  std::optional<std::int64_t> capacity;

  explicit NeighborSpec(const KnnOptions& options);
  explicit NeighborSpec(const RadiusOptions& options);

  friend auto operator<=>(const NeighborSpec&, const NeighborSpec&) = default;
};

void check_edge_limit(const Checks& check, std::int64_t edges);

[[nodiscard]] NeighborRelation relate_neighbors(const Context& ctx, const CoordinateSet& source,
                                                const CoordinateSet& query,
                                                const NeighborSpec& spec);

}  // namespace voxlace
