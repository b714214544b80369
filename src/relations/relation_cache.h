#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "coords/set_state.h"
#include "relations/neighbor_builders.h"

namespace voxlace {

/// What a manager remembers. It keeps no set alive but those derived from a living one, and drops
/// what belongs to a set when that goes. Any thread may call it at any time.
class RelationCache final : public SetRegistry, public std::enable_shared_from_this<RelationCache> {
 public:
  /// The memory and stride that a set was copied from.
  using Source = std::pair<const void*, Axes>;
  /// Whether the new set is coarser, and how it is made.
  using Derivation = std::tuple<bool, KernelSpec, OutputOptions>;
  /// The ids of the fine and the coarse set, or of the source and the query.
  using Ends = std::pair<std::int64_t, std::int64_t>;

  /// The id of `set`, which gets one if it has none.
  std::int64_t name(const CoordinateSet& set);
  [[nodiscard]] std::optional<CoordinateSet> find(std::int64_t id) const;
  void forget(std::int64_t id) noexcept override;

  // Each `find` gives what the `keep` beside it was given, if that is still here.

  [[nodiscard]] std::optional<CoordinateSet> find(const Source& source) const;
  void keep(const Source& source, std::int64_t id);

  [[nodiscard]] std::optional<CoordinateSet> find(std::int64_t source, const Derivation& how);
  void keep(std::int64_t source, const Derivation& how, const CoordinateSet& set);

  /// From fine to coarse. It is the very relation that was kept for as long as a copy of that
  /// lives.
  [[nodiscard]] std::optional<KernelRelation> find(Ends ends, const CoordinateSet& fine,
                                                   const CoordinateSet& coarse,
                                                   const KernelSpec& spec);
  void keep(Ends ends, const KernelRelation& relation);

  [[nodiscard]] std::optional<NeighborRelation> find(Ends ends, const NeighborSpec& spec);
  void keep(Ends ends, const NeighborSpec& spec, const NeighborRelation& relation);

  [[nodiscard]] CacheInfo info() const;
  void clear();

 private:
  template <class Key, class Value>
  using Latest = std::vector<std::pair<Key, Value>>;
  using WeakSet = std::weak_ptr<const CoordinateSet::Data>;

  /// After `clear`, a set that lives on elsewhere is still the answer.
  struct Derived {
    WeakSet set;
    std::optional<CoordinateSet> kept;
  };
  struct Named {
    WeakSet set;
    Latest<Derivation, Derived> derived{};
  };
  struct Edges {
    std::shared_ptr<EdgeLayout> layout;
    std::weak_ptr<const KernelRelation::Data> relation;
  };
  struct Between {
    Latest<KernelSpec, Edges> kernels;
    Latest<NeighborSpec, NeighborRelation> searches;
  };

  /// Nothing is freed under it: a set that goes calls `forget`, and an array may need the lock of a
  /// framework. So what a call drops is declared before its lock.
  mutable ForkBlockingMutex mutex_;
  std::int64_t next_id_ = 0;
  std::map<std::int64_t, Named> sets_;
  std::map<Source, std::int64_t> sources_;
  std::map<Ends, Between> between_;
  CacheInfo counts_;
};

}  // namespace voxlace
