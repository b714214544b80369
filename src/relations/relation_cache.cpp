#include "relations/relation_cache.h"

#include <algorithm>

#include "relations/builders.h"

namespace voxlace {
namespace {

/// For one set, or one pair of sets. A radius or bounds that change at every step would otherwise
/// fill the memory. python/voxlace/_manager.py has the same limit.
constexpr std::size_t kMostEntries = 32;

template <class Key, class Value>
Value* find_in(std::vector<std::pair<Key, Value>>& entries, const Key& key) {
  const auto found = std::ranges::find(entries, key, &std::pair<Key, Value>::first);
  return found == entries.end() ? nullptr : &found->second;
}

/// Moves the oldest entry to `dropped` if there is no room.
template <class Key, class Value>
void keep_in(std::vector<std::pair<Key, Value>>& entries, const Key& key, Value value,
             std::optional<Value>& dropped) {
  if (entries.size() == kMostEntries) {
    dropped = std::move(entries.front().second);
    entries.erase(entries.begin());
  }
  entries.emplace_back(key, std::move(value));
}

std::optional<CoordinateSet> if_alive(const std::weak_ptr<const CoordinateSet::Data>& set) {
  auto data = set.lock();
  return data ? std::optional(CoordinateSet(std::move(data))) : std::nullopt;
}

}  // namespace

std::int64_t RelationCache::name(const CoordinateSet& set) {
  SetState& state = *set.data().state;
  const std::weak_ptr<SetRegistry> self = weak_from_this();
  const std::scoped_lock lock(mutex_, state.mutex);
  std::erase_if(state.names, [](const SetState::Name& name) { return name.registry.expired(); });
  for (const auto& [registry, id] : state.names) {
    if (!registry.owner_before(self) && !self.owner_before(registry)) return id;
  }
  state.names.push_back({self, next_id_});
  sets_.emplace(next_id_, Named{set.shared_data()});
  return next_id_++;
}

std::optional<CoordinateSet> RelationCache::find(std::int64_t id) const {
  const std::scoped_lock lock(mutex_);
  const auto named = sets_.find(id);
  return named == sets_.end() ? std::nullopt : if_alive(named->second.set);
}

void RelationCache::forget(std::int64_t id) noexcept {
  decltype(sets_)::node_type named;
  decltype(between_) dropped;
  const std::scoped_lock lock(mutex_);
  named = sets_.extract(id);
  std::erase_if(sources_, [&](const auto& source) { return source.second == id; });
  for (auto next = between_.begin(); next != between_.end();) {
    const auto entry = next++;
    if (entry->first.first == id || entry->first.second == id)
      dropped.insert(between_.extract(entry));
  }
}

std::optional<CoordinateSet> RelationCache::find(const Source& source) const {
  const std::scoped_lock lock(mutex_);
  const auto found = sources_.find(source);
  return found == sources_.end() ? std::nullopt : if_alive(sets_.at(found->second).set);
}

void RelationCache::keep(const Source& source, std::int64_t id) {
  const std::scoped_lock lock(mutex_);
  sources_[source] = id;
}

std::optional<CoordinateSet> RelationCache::find(std::int64_t source, const Derivation& how) {
  const std::scoped_lock lock(mutex_);
  auto& entries = sets_.at(source).derived;
  Derived* const derived = find_in(entries, how);
  if (derived == nullptr) return std::nullopt;
  if (!derived->kept) derived->kept = if_alive(derived->set);
  if (derived->kept) return derived->kept;
  std::erase_if(entries, [&](const auto& entry) { return entry.first == how; });
  return std::nullopt;
}

void RelationCache::keep(std::int64_t source, const Derivation& how, const CoordinateSet& set) {
  std::optional<Derived> dropped;
  const std::scoped_lock lock(mutex_);
  keep_in(sets_.at(source).derived, how, {set.shared_data(), set}, dropped);
}

std::optional<KernelRelation> RelationCache::find(Ends ends, const CoordinateSet& fine,
                                                  const CoordinateSet& coarse,
                                                  const KernelSpec& spec) {
  const std::scoped_lock lock(mutex_);
  Edges* const edges = find_in(between_[ends].kernels, spec);
  if (edges == nullptr) return std::nullopt;
  ++counts_.hits;
  auto relation = edges->relation.lock();
  if (!relation) {
    KernelRelation::Data data = without_edges(fine, coarse, spec);
    data.layout = edges->layout;
    edges->relation = relation = std::make_shared<const KernelRelation::Data>(std::move(data));
  }
  return KernelRelation(std::move(relation), true);
}

void RelationCache::keep(Ends ends, const KernelRelation& relation) {
  std::optional<Edges> dropped;
  const std::scoped_lock lock(mutex_);
  ++counts_.misses;
  keep_in(between_[ends].kernels, relation.spec(), {relation.data().layout, relation.shared_data()},
          dropped);
}

std::optional<NeighborRelation> RelationCache::find(Ends ends, const NeighborSpec& spec) {
  const std::scoped_lock lock(mutex_);
  const NeighborRelation* const relation = find_in(between_[ends].searches, spec);
  if (relation == nullptr) return std::nullopt;
  ++counts_.hits;
  return *relation;
}

void RelationCache::keep(Ends ends, const NeighborSpec& spec, const NeighborRelation& relation) {
  std::optional<NeighborRelation> dropped;
  const std::scoped_lock lock(mutex_);
  ++counts_.misses;
  keep_in(between_[ends].searches, spec, relation, dropped);
}

CacheInfo RelationCache::info() const {
  // A layout is measured under a lock of its own, which it also holds while it allocates.
  std::vector<std::shared_ptr<EdgeLayout>> layouts;
  std::unique_lock lock(mutex_);
  CacheInfo info = counts_;
  for (const auto& [id, named] : sets_) {
    for (const auto& [how, derived] : named.derived) {
      if (derived.kept)
        info.bytes += derived.kept->coords().bytes() + derived.kept->data().index.bytes();
    }
  }
  for (const auto& [ends, between] : between_) {
    for (const auto& [spec, edges] : between.kernels) layouts.push_back(edges.layout);
    for (const auto& [spec, relation] : between.searches) info.bytes += relation.bytes();
  }
  lock.unlock();
  for (const auto& layout : layouts) info.bytes += layout->bytes();
  return info;
}

void RelationCache::clear() {
  std::vector<std::optional<CoordinateSet>> released;
  decltype(between_) dropped;
  const std::scoped_lock lock(mutex_);
  dropped.swap(between_);
  for (auto& [id, named] : sets_) {
    for (auto& [how, derived] : named.derived)
      released.push_back(std::exchange(derived.kept, std::nullopt));
  }
}

}  // namespace voxlace
