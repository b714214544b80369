#include "voxlace/manager.h"

#include <atomic>
#include <mutex>

#include "coords/derived_sets.h"
#include "relations/builders.h"
#include "relations/neighbor_builders.h"
#include "relations/relation_cache.h"

namespace voxlace {
namespace {

std::int64_t next_manager_id() {
  static std::atomic<std::int64_t> next = 0;
  return next++;
}

bool same_cells(const Context& ctx, const CoordinateSet& a, const CoordinateSet& b) {
  return a.device() == b.device() && a.stride() == b.stride() && a.is_padded() == b.is_padded() &&
         a.coords().shape() == b.coords().shape() &&
         to_vector<std::int32_t>(ctx, a.coords()) == to_vector<std::int32_t>(ctx, b.coords());
}

}  // namespace

/// A relation is cached by its two sets and its kernel, whichever builder asked for it.
struct CoordinateManager::State {
  using Lock = std::scoped_lock<ForkSafeMutex>;

  const std::int64_t id = next_manager_id();
  const std::shared_ptr<RelationCache> cache = std::make_shared<RelationCache>();
  /// Held from a look into the cache until what was missing is there, so that it is built once.
  ForkSafeMutex building;

  [[nodiscard]] std::optional<CoordinateSet> find(const CoordinateMapKey& key) const {
    std::optional<CoordinateSet> set = key.manager_id == id ? cache->find(key.id) : std::nullopt;
    return set && set->stride() == key.stride ? set : std::nullopt;
  }

  CoordinateSet derive(const Context& ctx, const CoordinateSet& source, bool coarser,
                       const KernelSpec& spec, const OutputOptions& options) {
    const bool by_stride_alone = coarser && options.support == Support::parents;
    const RelationCache::Derivation how{
        coarser, by_stride_alone ? KernelSpec{.stride = spec.stride} : spec, options};
    const std::int64_t name = cache->name(source);
    const Lock lock(building);
    if (const auto known = cache->find(name, how)) return *known;
    CoordinateSet set = (coarser ? coarser_set : finer_set)(ctx, source, spec, options);
    if (set != source) cache->keep(name, how, set);  // A set that kept itself would never go.
    return set;
  }

  KernelRelation relation(const Context& ctx, const CoordinateSet& fine,
                          const CoordinateSet& coarse, const KernelSpec& spec,
                          bool fine_to_coarse) {
    const RelationCache::Ends ends{cache->name(fine), cache->name(coarse)};
    const Lock lock(building);
    if (const auto known = cache->find(ends, fine, coarse, spec))
      return fine_to_coarse ? *known : known->T();
    KernelRelation built = relate(ctx, fine, coarse, spec, fine_to_coarse);
    cache->keep(ends, built);
    return built;
  }

  NeighborRelation neighbors(const Context& ctx, const CoordinateSet& source,
                             const CoordinateSet& query, const NeighborSpec& spec) {
    const RelationCache::Ends ends{cache->name(source), cache->name(query)};
    const Lock lock(building);
    if (const auto known = cache->find(ends, spec)) return *known;
    NeighborRelation built = relate_neighbors(ctx, source, query, spec);
    cache->keep(ends, spec, built);
    return built;
  }
};

CoordinateManager::CoordinateManager() : state_(std::make_shared<State>()) {}

std::int64_t CoordinateManager::id() const { return state_->id; }

CoordinateMapKey CoordinateManager::insert_coords(const Context& ctx, const Array& coords,
                                                  const SetOptions& options) const {
  const CoordinateSet set(ctx, coords, options);
  const RelationCache::Source source{coords.address(), set.stride()};
  const State::Lock lock(state_->building);
  const std::optional<CoordinateSet> earlier = state_->cache->find(source);
  if (earlier && same_cells(ctx, *earlier, set)) return insert(*earlier);
  CoordinateMapKey key = insert(set);
  state_->cache->keep(source, key.id);
  return key;
}

CoordinateMapKey CoordinateManager::insert(const CoordinateSet& set) const {
  return {state_->cache->name(set), set.stride(), id(), set.shared_data()};
}

bool CoordinateManager::owns(const CoordinateMapKey& key) const {
  return state_->find(key).has_value();
}

CoordinateSet CoordinateManager::set(const CoordinateMapKey& key) const {
  if (const std::optional<CoordinateSet> found = state_->find(key)) return *found;
  fail<ValueError>("CoordinateManager", "key ", key.id, " of manager ", key.manager_id,
                   " does not belong to manager ", id());
}

Array CoordinateManager::inverse_map(const Context& ctx, const CoordinateMapKey& source,
                                     const CoordinateMapKey& target) const {
  return lookup_coords(ctx, set(source), set(target).coords());
}

KernelRelation CoordinateManager::kernel_relation(const Context& ctx, const CoordinateMapKey& key,
                                                  const KernelSpec& spec,
                                                  const OutputOptions& options) const {
  const CoordinateSet fine = set(key);
  const KernelSpec full = spec.spelled_out(fine.dims(), "kernel_relation");
  return state_->relation(ctx, fine, state_->derive(ctx, fine, true, full, options), full, true);
}

KernelRelation CoordinateManager::submanifold_kernel_relation(const Context& ctx,
                                                              const CoordinateMapKey& key,
                                                              const KernelSpec& spec) const {
  const CoordinateSet both = set(key);
  return state_->relation(ctx, both, both, submanifold_spec(spec, both.dims()), true);
}

KernelRelation CoordinateManager::target_kernel_relation(const Context& ctx,
                                                         const CoordinateMapKey& key,
                                                         const CoordinateMapKey& target,
                                                         const KernelSpec& spec) const {
  const CoordinateSet fine = set(key);
  const CoordinateSet coarse = set(target);
  return state_->relation(ctx, fine, coarse, target_spec(spec, fine, coarse), true);
}

KernelRelation CoordinateManager::transposed_kernel_relation(const Context& ctx,
                                                             const CoordinateMapKey& key,
                                                             const KernelSpec& spec,
                                                             const OutputOptions& options) const {
  const CoordinateSet coarse = set(key);
  const KernelSpec full = spec.spelled_out(coarse.dims(), "transposed_kernel_relation");
  return state_->relation(ctx, state_->derive(ctx, coarse, false, full, options), coarse, full,
                          false);
}

KernelRelation CoordinateManager::generative_relation(const Context& ctx,
                                                      const CoordinateMapKey& key,
                                                      const KernelSpec& spec,
                                                      const OutputOptions& options) const {
  return transposed_kernel_relation(ctx, key, generative_spec(spec), options);
}

NeighborRelation CoordinateManager::knn_relation(const Context& ctx, const CoordinateMapKey& source,
                                                 const CoordinateMapKey& query,
                                                 const KnnOptions& options) const {
  return state_->neighbors(ctx, set(source), set(query), NeighborSpec(options));
}

NeighborRelation CoordinateManager::radius_relation(const Context& ctx,
                                                    const CoordinateMapKey& source,
                                                    const CoordinateMapKey& query,
                                                    const RadiusOptions& options) const {
  return state_->neighbors(ctx, set(source), set(query), NeighborSpec(options));
}

CacheInfo CoordinateManager::cache_info() const { return state_->cache->info(); }

void CoordinateManager::clear() const { state_->cache->clear(); }

}  // namespace voxlace
