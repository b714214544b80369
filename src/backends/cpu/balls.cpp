#include "backends/cpu/balls.h"

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <bit>
#include <numeric>
#include <vector>

#include "backends/cpu/instruction_sets.h"
#include "backends/portable/neighbors/standings.h"
#include "core/interrupt.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/balls.cpp"
#include <hwy/foreach_target.h>  // Includes this file again for each instruction set.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace voxlace::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using portable::kLeafSize;

template <class T, class Key>
class Searcher {
 public:
  explicit Searcher(const Balls<T, Key>& balls) : balls_(balls) {}

  HWY_FLATTEN void count(const portable::Location<T>* queries) {
    if (balls_.total.is_above_limit()) return;
    std::int64_t counts[kLeafSize] = {};
    for_each_find(queries, [&](int query, Vector /*keys*/, Mask is_within)
                               HWY_ATTR { counts[query] += hn::CountTrue(Tag(), is_within); });
    for (int query = 0; query < kLeafSize; ++query) {
      if (queries[query].is_present()) balls_.starts[queries[query].row] = counts[query];
    }
    const std::int64_t found = std::accumulate(counts, counts + kLeafSize, std::int64_t{0});
    if (found >= kLeafSize * portable::EdgeTotal::kBatch) balls_.total.add(found);
  }

  HWY_FLATTEN void list(const portable::Location<T>* queries) {
    // Beyond a capacity there is nothing to write, and the queries may not have been counted.
    const auto has_room = [&](const auto& query) { return balls_.out->room(query.row) > 0; };
    if (std::none_of(queries, queries + kLeafSize, has_room)) return;
    // Each query's keys are followed by room for one vector.
    std::int64_t firsts[kLeafSize + 1] = {};
    for (int query = 0; query < kLeafSize; ++query)
      firsts[query + 1] = firsts[query] + count_of(queries[query].row) + kLanes;
    if (firsts[kLeafSize] > std::ssize(found_)) found_.resize(firsts[kLeafSize]);
    Key* ends[kLeafSize];
    for (int query = 0; query < kLeafSize; ++query) ends[query] = found_.data() + firsts[query];

    fetch_edges(queries[0].row);
    for_each_find(queries, [&](int query, Vector keys, Mask is_within) HWY_ATTR {
      // Compressing straight into memory is very slow on some processors.
      hn::StoreU(hn::Compress(keys, is_within), Tag(), ends[query]);
      ends[query] += hn::CountTrue(Tag(), is_within);
    });
    for (int query = 0; query < kLeafSize; ++query) {
      if (query + 1 < kLeafSize) fetch_edges(queries[query + 1].row);
      Key* keys = found_.data() + firsts[query];
      write(queries[query].row, sorted(keys, ends[query] - keys));
    }
  }

 private:
  using Metric = typename Balls<T, Key>::Metric;
  using Distance = typename Metric::Distance;
  using Tag = hn::CappedTag<Key, kLeafSize>;
  using Vector = hn::Vec<Tag>;
  using Mask = hn::Mask<Tag>;

  static constexpr std::int64_t kLanes = hn::MaxLanes(Tag());
  /// The most keys that are sorted by comparing all pairs.
  static constexpr std::int64_t kFewKeys = 8 * kLanes;

  [[nodiscard]] std::int64_t count_of(std::int32_t query) const {
    return query < 0 ? 0 : balls_.starts[query + 1] - balls_.starts[query];
  }

  /// A bit for each query that reaches `box`.
  [[nodiscard]] std::uint32_t reaching(const LeafColumns<T>& queries,
                                       const portable::NodeBox<T> box) const {
    std::uint32_t bits = 0;
    VOXLACE_EACH_LANE
    for (int i = 0; i < kLeafSize; ++i) {
      T at[kMaxDims];
      T closest[kMaxDims];
      for (int axis = 0; axis < kMaxDims; ++axis) {
        at[axis] = queries.at[axis][i];
        closest[axis] =
            portable::lesser(portable::greater(at[axis], box.lowest[axis]), box.highest[axis]);
      }
      const std::uint32_t reaches = (Metric::between(at, closest) <= balls_.limit) &
                                    (box.first_batch <= queries.batch[i]) &
                                    (queries.batch[i] <= box.last_batch);
      bits |= reaches << i;
    }
    return bits;
  }

  /// Negative for the sources that are not within the radius.
  void keys_of(const portable::Location<T> query, const LeafColumns<T>& sources, Key* keys) const {
    VOXLACE_EACH_LANE
    for (int i = 0; i < kLeafSize; ++i) {
      const T at[kMaxDims] = {sources.at[0][i], sources.at[1][i], sources.at[2][i],
                              sources.at[3][i]};
      const Distance distance = Metric::between(query.at, at);
      const Key is_within = (distance <= balls_.limit) & (sources.batch[i] == query.batch);
      const Key bits = same_bits<std::int32_t>(distance);
      keys[i] = bits << balls_.row_bits | sources.row[i] | (is_within - 1);
    }
  }

  /// Calls `visit(query, keys, is_within)` for the sources of each leaf that a query reaches.
  template <class Visitor>
  void for_each_find(const portable::Location<T>* queries, const Visitor& visit) const {
    const LeafColumns<T> columns(queries);
    const portable::Tree<T>& tree = balls_.tree;
    for (std::uint32_t node = 1; node != 0;) {
      std::uint32_t bits = reaching(columns, tree.boxes[node]);
      if (bits != 0 && std::cmp_less(node, tree.leaves)) {
        node *= 2;
        continue;
      }
      for (; bits != 0; bits &= bits - 1) {
        const int query = std::countr_zero(bits);
        alignas(64) Key keys[kLeafSize];
        keys_of(queries[query], balls_.leaves[node - tree.leaves], keys);
        for (int first = 0; first < kLeafSize; first += kLanes) {
          const Vector some = hn::Load(Tag(), keys + first);
          visit(query, some, hn::Gt(some, hn::Set(Tag(), -1)));
        }
      }
      // To the next sibling of the nearest first child among the node and its ancestors.
      node >>= std::countr_one(node);
      node += node != 0 ? 1 : 0;
    }
  }

  /// A few keys, being distinct, go to the place that is the count of lesser ones: no branch
  /// depends on them.
  const Key* sorted(Key* keys, std::int64_t count) {
    if (count > kFewKeys) {
      sorter_(keys, count, hwy::SortAscending());
      return keys;
    }
    alignas(64) Key ranks[kFewKeys];
    for (std::int64_t first = 0; first < count; first += kLanes) {
      const Vector some = hn::LoadU(Tag(), keys + first);
      Vector rank = hn::Zero(Tag());
      for (std::int64_t i = 0; i < count; ++i)
        rank = hn::Sub(rank, hn::VecFromMask(Tag(), hn::Gt(some, hn::Set(Tag(), keys[i]))));
      hn::Store(rank, Tag(), ranks + first);
    }
    for (std::int64_t i = 0; i < count; ++i) few_[ranks[i]] = keys[i];
    return few_;
  }

  /// Queries come in no order of rows, so each of these lines would be waited for.
  void fetch_edges(std::int32_t query) const {
    const auto& out = *balls_.out;
    const std::int64_t room = std::min(out.room(query), 128);
    if (room == 0) return;
    const auto fetch = [&]<class Value>(const Value* values) {
      const auto* bytes = reinterpret_cast<const char*>(values + out.row_offsets[query]);
      const auto last = static_cast<std::int64_t>(room * sizeof(Value) - 1);
      for (std::int64_t at = 0; at < last; at += 64) __builtin_prefetch(bytes + at, 1);
      __builtin_prefetch(bytes + last, 1);
    };
    fetch(out.query_rows);
    fetch(out.source_rows);
    fetch(out.neighbor_ids);
    fetch(out.distances);
  }

  void write(std::int32_t query, const Key* keys) const {
    const auto out = *balls_.out;
    const std::int32_t room = out.room(query);
    if (room == 0) return;
    const std::int64_t first = out.row_offsets[query];
    const int row_bits = balls_.row_bits;
#pragma omp simd
    for (std::int32_t rank = 0; rank < room; ++rank) {
      const auto distance = same_bits<Distance>(static_cast<std::int32_t>(keys[rank] >> row_bits));
      const auto row = static_cast<std::int32_t>(keys[rank] & ((Key{1} << row_bits) - 1));
      out.write(first + rank, query, row, rank, distance);
    }
  }

  const Balls<T, Key> balls_;
  std::vector<Key> found_;
  Key few_[kFewKeys]{};
  hwy::Sorter sorter_;
};

struct Leaves {
  std::int64_t begin;
  std::int64_t end;

  template <class T, class Key>
  void operator()(const Balls<T, Key>& balls) const {
    Searcher<T, Key> searcher(balls);
    for (std::int64_t leaf = begin; leaf < end; ++leaf) {
      check_interrupt();
      const portable::Location<T>* queries = balls.queries + leaf * kLeafSize;
      balls.out ? searcher.list(queries) : searcher.count(queries);
    }
  }
};

void search_leaves(const AnyBalls& balls, std::int64_t begin, std::int64_t end) {
  std::visit(Leaves{begin, end}, balls);
}

}  // namespace
}  // namespace voxlace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlace::cpu {
namespace {

HWY_EXPORT(search_leaves);

}  // namespace

void search_balls(const AnyBalls& balls, std::int64_t begin, std::int64_t end) {
  HWY_DYNAMIC_DISPATCH(search_leaves)(balls, begin, end);
}

}  // namespace voxlace::cpu
#endif
