#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <tuple>

#include "voxlace/relation.h"

namespace voxlace {

class NeighborRelation;
struct KnnOptions;
struct RadiusOptions;

/// A manager's name for a coordinate set, which it keeps alive.
struct CoordinateMapKey {
  std::int64_t id = 0;
  Axes stride{};
  std::int64_t manager_id = 0;
  std::shared_ptr<const CoordinateSet::Data> set{};

  friend auto operator<=>(const CoordinateMapKey& a, const CoordinateMapKey& b) {
    return std::tie(a.id, a.stride, a.manager_id) <=> std::tie(b.id, b.stride, b.manager_id);
  }
  friend bool operator==(const CoordinateMapKey& a, const CoordinateMapKey& b) {
    return std::is_eq(a <=> b);
  }
};

struct CacheInfo {
  std::int64_t hits = 0;
  std::int64_t misses = 0;
  /// Memory held by the cached relations and their output sets.
  std::size_t bytes = 0;
};

/// Names coordinate sets and caches the relations among them. Copies share one manager, which
/// several threads may use. Every call but `owns` refuses a key of another manager.
///
/// A set lives as long as a tensor, key or relation refers to it. What is cached for it goes with
/// it.
class CoordinateManager {
 public:
  CoordinateManager();

  [[nodiscard]] std::int64_t id() const;

  /// The same memory and stride give a living key again, unless the contents changed in between.
  CoordinateMapKey insert_coords(const Context& ctx, const Array& coords,
                                 const SetOptions& options = {}) const;
  /// The key of `set`, such as a relation's output; a new one if it has none here yet.
  CoordinateMapKey insert(const CoordinateSet& set) const;

  [[nodiscard]] bool owns(const CoordinateMapKey& key) const;
  [[nodiscard]] CoordinateSet set(const CoordinateMapKey& key) const;

  /// For each row of `target`, its row in `source` or -1.
  [[nodiscard]] Array inverse_map(const Context& ctx, const CoordinateMapKey& source,
                                  const CoordinateMapKey& target) const;

  // The builders of relation.h, cached. Forward relations of one stride share their output set,
  // and a forward relation is also the target relation onto that set.

  [[nodiscard]] KernelRelation kernel_relation(const Context& ctx, const CoordinateMapKey& key,
                                               const KernelSpec& spec = {},
                                               const OutputOptions& options = {}) const;
  [[nodiscard]] KernelRelation submanifold_kernel_relation(const Context& ctx,
                                                           const CoordinateMapKey& key,
                                                           const KernelSpec& spec = {}) const;
  [[nodiscard]] KernelRelation target_kernel_relation(const Context& ctx,
                                                      const CoordinateMapKey& key,
                                                      const CoordinateMapKey& target,
                                                      const KernelSpec& spec = {}) const;
  [[nodiscard]] KernelRelation transposed_kernel_relation(
      const Context& ctx, const CoordinateMapKey& key,
      const KernelSpec& spec = {.size = 2, .stride = 2}, const OutputOptions& options = {}) const;
  [[nodiscard]] KernelRelation generative_relation(const Context& ctx, const CoordinateMapKey& key,
                                                   const KernelSpec& spec = {.size = 2,
                                                                             .stride = 2},
                                                   const OutputOptions& options = {}) const;

  // Those of neighbors.h, on sets of one stride.

  [[nodiscard]] NeighborRelation knn_relation(const Context& ctx, const CoordinateMapKey& source,
                                              const CoordinateMapKey& query,
                                              const KnnOptions& options) const;
  [[nodiscard]] NeighborRelation radius_relation(const Context& ctx, const CoordinateMapKey& source,
                                                 const CoordinateMapKey& query,
                                                 const RadiusOptions& options) const;

  [[nodiscard]] CacheInfo cache_info() const;
  /// Drops all that is cached. Keys stay valid.
  void clear() const;

  friend bool operator==(const CoordinateManager&, const CoordinateManager&) = default;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace voxlace
