#pragma once

#include <cstdint>
#include <type_traits>

#include "backends/portable/neighbors/edges.h"
#include "backends/portable/neighbors/walk.h"

// What a walk does with the sources that it meets. Each starts by admitting all within `limit`.

namespace voxlace::portable {

/// Counts the sources, up to `most`, and gives up once `total` is above the limit.
template <class Metric, int Lanes>
class Tally {
 public:
  using Bounds = Standings<Metric, Lanes>;
  using Distance = typename Metric::Distance;

  VOXLACE_HD Tally(const Location<typename Metric::Coordinate>* queries, Distance limit,
                   std::int32_t most, EdgeTotal total)
      : most_(most), total_(total) {
    for (int lane = 0; lane < Lanes; ++lane) {
      bounds_.set(lane, limit, Bounds::kAfterAllRows);
      if (!queries[lane].is_present()) bounds_.close(lane);
    }
  }

  [[nodiscard]] VOXLACE_HD const Bounds& bounds() const { return bounds_; }
  [[nodiscard]] VOXLACE_HD std::int32_t count(int lane) const { return counts_[lane]; }

  VOXLACE_HD void offer(const Bounds& candidate) {
    VOXLACE_EACH_LANE
    for (int lane = 0; lane < Lanes; ++lane) {
      counts_[lane] += bounds_.admits(lane, candidate.distance[lane], candidate.row[lane]);
      const bool is_open = counts_[lane] < most_;
      const Distance limit = bounds_.distance[lane];
      const auto last_row = bounds_.row[lane];
      bounds_.set(lane, is_open ? limit : Distance{}, is_open ? last_row : 0);
    }
  }

  VOXLACE_HD void end_leaf() {
    if (++leaves_ % (EdgeTotal::kBatch / kLeafSize) != 0) return;
    std::int64_t found = 0;
    for (int lane = 0; lane < Lanes; ++lane) found += counts_[lane];
    total_.add(found - added_);
    added_ = found;
    if (!total_.is_above_limit()) return;
    for (int lane = 0; lane < Lanes; ++lane) bounds_.close(lane);
  }

 private:
  Bounds bounds_;
  std::int32_t counts_[Lanes] = {};
  std::int32_t most_;
  EdgeTotal total_;
  std::int32_t leaves_ = 0;
  std::int64_t added_ = 0;
};

/// Keeps the nearest, up to `Slots` of them, sorted from the farthest down. An offer moves every
/// slot without a branch, and on a GPU the slots are registers.
template <class Metric, int Lanes, int Slots>
class Shortlist {
 public:
  using Bounds = Standings<Metric, Lanes>;
  using Distance = typename Metric::Distance;

  VOXLACE_HD Shortlist(const std::int32_t (&wanted)[Lanes], Distance limit) {
    for (int lane = 0; lane < Lanes; ++lane) longest_ = greater(longest_, wanted[lane]);
    const int slots = used();
    VOXLACE_UNROLL
    for (int slot = 0; slot <= slots; ++slot) {
      VOXLACE_EACH_LANE
      for (int lane = 0; lane < Lanes; ++lane) {
        const bool is_open = slot < wanted[lane];
        slots_[slot].set(lane, is_open ? limit : 0, is_open ? Bounds::kAfterAllRows : 0);
      }
    }
    copy(slots_[0], farthest_);
  }

  [[nodiscard]] VOXLACE_HD const Bounds& bounds() const { return farthest_; }
  [[nodiscard]] VOXLACE_HD bool is_full(int lane) const {
    return farthest_.row[lane] != Bounds::kAfterAllRows;
  }

  VOXLACE_HD void offer(const Bounds& candidate) {
    if (!farthest_.admits_any(candidate)) return;
    Slot entering;
    copy(candidate, entering);
    const int slots = used();
    VOXLACE_UNROLL
    for (int slot = 0; slot < slots; ++slot) slots_[slot].take_median(entering, slots_[slot + 1]);
    copy(slots_[0], farthest_);
  }

  VOXLACE_HD void end_leaf() const {}

  VOXLACE_HD void write(int lane, std::int32_t query, std::int32_t wanted,
                        const EdgeArrays<typename Metric::Real>& out) const {
    const std::int32_t first = out.row_offsets[query];
    const int slots = used();
    VOXLACE_UNROLL
    for (int slot = 0; slot < slots; ++slot) {
      const std::int32_t rank = wanted - 1 - slot;
      if (rank >= 0)
        out.write(first + rank, query, slots_[slot].row_in(lane), rank,
                  slots_[slot].distance_in(lane));
    }
  }

 private:
  using Slot = std::conditional_t<(Lanes > 1 && sizeof(Distance) == 4),
                                  PackedStandings<Metric, Lanes>, Bounds>;

  template <class From, class To>
  VOXLACE_HD static void copy(const From& from, To& to) {
    VOXLACE_EACH_LANE
    for (int lane = 0; lane < Lanes; ++lane)
      to.set(lane, from.distance_in(lane), from.row_in(lane));
  }

  /// Registers need a fixed count.
  [[nodiscard]] VOXLACE_HD int used() const { return Lanes == 1 ? Slots : longest_; }

  Slot slots_[Slots + 1];
  Bounds farthest_;
  std::int32_t longest_ = 0;
};

/// Keeps any number of the nearest for one query, in its own edges, with the farthest on top.
template <class Metric>
class EdgeHeap {
 public:
  using Bounds = Standings<Metric, 1>;
  using Distance = typename Metric::Distance;
  using Real = typename Metric::Real;

  VOXLACE_HD EdgeHeap(const EdgeArrays<Real>& out, std::int32_t query, Distance limit)
      : out_(out), query_(query), first_(out.row_offsets[query]), size_(out.room(query)) {
    top_.set(0, limit, Bounds::kAfterAllRows);
    for (std::int32_t i = 0; i < size_; ++i) store(i, top_);
  }

  [[nodiscard]] VOXLACE_HD const Bounds& bounds() const { return top_; }
  VOXLACE_HD void offer(const Bounds& candidate) {
    if (top_.admits_any(candidate)) replace_top(candidate);
  }

  VOXLACE_HD void end_leaf() const {}

  /// Turns the heap into the edges.
  VOXLACE_HD void write() {
    while (size_ > 0) {
      const Bounds farthest = top_;
      replace_top(load(--size_));
      out_.write(first_ + size_, query_, farthest.row[0], size_,
                 static_cast<Real>(farthest.distance[0]));
    }
  }

 private:
  static constexpr bool kIsWide = std::is_same_v<Distance, WideDistance>;

  VOXLACE_HD static bool precedes(const Bounds& a, const Bounds& b) {
    return b.admits(0, a.distance[0], a.row[0]);
  }

  VOXLACE_HD void replace_top(const Bounds& entry) {
    std::int32_t hole = 0;
    while (hole < size_ / 2) {
      const std::int32_t left = 2 * hole + 1;
      const std::int32_t right = lesser(left + 1, size_ - 1);
      const std::int32_t child = precedes(load(left), load(right)) ? right : left;
      if (!precedes(entry, load(child))) break;
      store(hole, load(child));
      hole = child;
    }
    store(hole, entry);
    top_ = load(0);
  }

  // The rest of a wide distance waits where the rank will be.

  [[nodiscard]] VOXLACE_HD Bounds load(std::int32_t i) const {
    Bounds entry{{Distance{out_.distances[first_ + i]}}, {out_.source_rows[first_ + i]}};
    if constexpr (kIsWide) entry.distance[0].rest = out_.neighbor_ids[first_ + i];
    return entry;
  }

  VOXLACE_HD void store(std::int32_t i, const Bounds& entry) const {
    out_.distances[first_ + i] = static_cast<Real>(entry.distance[0]);
    out_.source_rows[first_ + i] = entry.row[0];
    if constexpr (kIsWide) out_.neighbor_ids[first_ + i] = entry.distance[0].rest;
  }

  EdgeArrays<Real> out_;
  std::int32_t query_;
  std::int32_t first_;
  std::int32_t size_;
  Bounds top_;
};

}  // namespace voxlace::portable
