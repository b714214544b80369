#pragma once

#include <algorithm>
#include <vector>

#include "backends/portable/neighbors/farthest.h"
#include "core/interrupt.h"

namespace voxlace::cpu {

/// Samples one batch item, from the top of the tree down. It keeps candidates of its own, since it
/// may share a node with another item.
template <class T>
class ItemSampler {
 public:
  ItemSampler(const portable::Sampling<T>& job, std::int32_t item)
      : job_(job), places_(job.places_of(item)), rows_(job.rows + std::int64_t{item} * job.count) {}

  void run() {
    if (places_.begin == places_.end) return;
    std::int32_t first = job_.tree.leaves + places_.begin / portable::kLeafSize;
    std::int32_t last = job_.tree.leaves + (places_.end - 1) / portable::kLeafSize;
    std::int32_t nodes = 0;
    for (;; first /= 2, last /= 2) {
      levels_.push_back({first, last, nodes - first});
      nodes += last - first + 1;
      if (first == last) break;
    }
    candidates_.resize(static_cast<std::size_t>(nodes));
    const int top = static_cast<int>(levels_.size()) - 1;
    Candidate next = visit<true>(top, first, {});
    for (std::int32_t i = 0; i < job_.count && next.exists(); ++i) {
      if (i % 64 == 0) check_interrupt();
      rows_[i] = next.row;
      next = visit<false>(top, first, job_.tree.locations[next.place]);
    }
  }

 private:
  using Candidate = portable::Candidate<T>;

  /// The item's nodes at one height above the leaves. `offset` takes a node to its candidate.
  struct Level {
    std::int32_t first;
    std::int32_t last;
    std::int32_t offset;
  };

  template <bool Starts>
  Candidate visit(int height, std::int32_t node, const portable::Location<T>& taken) {
    Candidate best = Candidate::none();
    if (height == 0) {
      const std::int32_t begin = (node - job_.tree.leaves) * portable::kLeafSize;
      const std::int32_t end = std::min(begin + portable::kLeafSize, places_.end);
      for (std::int32_t place = std::max(begin, places_.begin); place < end; ++place)
        best.consider(Starts ? job_.start(place) : job_.update(place, taken));
      return best;
    }
    const auto [first, last, offset] = levels_[height - 1];
    for (std::int32_t child = std::max(2 * node, first); child <= std::min(2 * node + 1, last);
         ++child) {
      Candidate& kept = candidates_[offset + child];
      const portable::NodeBox<T>& box = job_.tree.boxes[child];
      if (Starts || kept.is_reached(box.lowest, box.highest, taken))
        kept = visit<Starts>(height - 1, child, taken);
      best.consider(kept);
    }
    return best;
  }

  const portable::Sampling<T> job_;
  const typename portable::Sampling<T>::Places places_;
  std::int32_t* rows_;
  std::vector<Level> levels_;
  std::vector<Candidate> candidates_;
};

}  // namespace voxlace::cpu
