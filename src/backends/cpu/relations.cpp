#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "backends/cpu/kernels.h"
#include "backends/cpu/keys.h"
#include "backends/host/pair_lists.h"
#include "voxlace/size_limits.h"

// Both sets are sorted and a tap adds a constant to a key, so a tap's edges come from one merge.
// Taps that follow each other along the last axis match adjacent keys, and share that merge.

namespace voxlace::cpu {
namespace {

constexpr std::int32_t kChunk = 2048;

/// Consecutive taps, each one cell further along the last axis.
struct TapRun {
  std::size_t first;
  std::size_t count;
};

/// What one chunk of coarse positions found for one tap: the fine ends, then as many coarse ends.
using Matches = std::vector<std::int32_t>;

std::vector<Site> tap_shifts(const KernelRelation::Data& relation) {
  std::vector<Site> shifts;
  for (const TapGroup& group : tap_groups(relation.spec, relation.offsets, true)) {
    for (int tap = 0; tap < group.count; ++tap) shifts.push_back(Site::of(group.shift[tap]));
  }
  return shifts;
}

std::vector<TapRun> tap_runs(std::span<const Site> shifts, int dims) {
  Site along_last_axis{};
  along_last_axis[static_cast<std::size_t>(dims)] = 1;
  std::vector<TapRun> runs;
  for (std::size_t tap = 0; tap < shifts.size(); ++tap) {
    if (tap > 0 && shifts[tap] == shifts[tap - 1] + along_last_axis) {
      ++runs.back().count;
    } else {
      runs.push_back({tap, 1});
    }
  }
  return runs;
}

/// Holds the fine cells and every site that a tap can reach from a coarse cell.
Box reach_box(const KernelRelation::Data& relation, std::span<const Site> shifts) {
  Box box = Box::of(relation.fine.data());
  const Cell stride = Cell::from_axes(relation.spec.stride, 1);
  for (const Cell& corner : {relation.coarse.data().lowest, relation.coarse.data().highest}) {
    Site scaled = Site::of(corner);
    for (std::size_t i = 0; i < scaled.size(); ++i) scaled[i] *= stride.at[i];
    for (const Site& shift : shifts) box.include(scaled + shift);
  }
  return box;
}

/// Finds, for each coarse position in [next, end), the first fine key that is not below its own.
template <class Key>
struct Merge {
  std::int32_t next;
  std::int32_t end;
  std::int32_t at;

  /// Counts the keys that it passes instead of branching on each, which would be mispredicted.
  void step(const Key* fine, const Key& wanted, std::int32_t* cursors) {
    int passed = 0;
    for (int i = 0; i < kLookAhead; ++i) passed += fine[at + i] < wanted ? 1 : 0;
    cursors[next] = at += passed;
    next += passed < kLookAhead ? 1 : 0;
  }
};

/// A step of a merge waits for the one before, so several merges share the range and take turns.
template <class Key>
void find_cursors(std::span<const Key> fine, const Key* anchors, std::int32_t count,
                  const Key shift, std::int32_t* cursors) {
  constexpr std::int32_t kMerges = 3;
  const auto start = [&](std::int32_t part) {
    const std::int32_t first = count * part / kMerges;
    const auto at =
        std::lower_bound(fine.begin(), fine.end(), anchors[first] + shift) - fine.begin();
    return Merge<Key>{first, count * (part + 1) / kMerges, static_cast<std::int32_t>(at)};
  };
  std::array merges{start(0), start(1), start(2)};
  const auto step = [&](Merge<Key>& merge) {
    merge.step(fine.data(), anchors[merge.next] + shift, cursors);
  };
  const auto left = [](const Merge<Key>& merge) { return merge.end - merge.next; };
  while (const std::int32_t safe = std::min({left(merges[0]), left(merges[1]), left(merges[2])})) {
    for (std::int32_t i = 0; i < safe; ++i) {
      for (Merge<Key>& merge : merges) step(merge);
    }
  }
  for (Merge<Key>& merge : merges) {
    while (left(merge) > 0) step(merge);
  }
}

/// Matches the coarse positions [begin, end) under the taps whose steps are given.
template <class Key>
void match_chunk(std::span<const Key> fine, const Key* anchors, std::int32_t begin,
                 std::int32_t end, std::span<const Key> steps, Matches* out) {
  std::array<std::int32_t, kChunk> cursors;
  find_cursors(fine, anchors + begin, end - begin, steps[0], cursors.data());
  std::array<std::int32_t, kChunk> fine_ends;
  std::array<std::int32_t, kChunk> coarse_ends;
  for (const Key step : steps) {
    std::size_t count = 0;
    for (std::int32_t j = begin; j < end; ++j) {
      // As arithmetic: from a condition, GCC makes a branch that is often mispredicted.
      const std::int32_t cursor = cursors.data()[j - begin];
      const auto found = static_cast<std::int32_t>(fine.data()[cursor] == anchors[j] + step);
      fine_ends[count] = cursor;
      coarse_ends[count] = j;
      count += found;
      cursors.data()[j - begin] = cursor + found;
    }
    out->reserve(2 * count);
    out->insert(out->end(), fine_ends.data(), fine_ends.data() + count);
    out->insert(out->end(), coarse_ends.data(), coarse_ends.data() + count);
    ++out;
  }
}

/// For each chunk, the matches of each of `shifts`.
template <class Keys>
std::vector<Matches> match_all(const Context& ctx, const Keys& keys,
                               const KernelRelation::Data& relation, std::span<const Site> shifts) {
  using Key = typename Keys::Key;
  const CoordinateSet::Data& coarse = relation.coarse.data();
  const auto fine = sorted_keys(ctx, keys, relation.fine.data());
  const bool same_keys = relation.fine == relation.coarse && relation.spec.stride.all_equal(1);
  const auto anchors = same_keys ? fine : sorted_keys(ctx, keys, coarse, relation.spec.stride);
  std::vector<Key> steps;
  for (const Site& shift : shifts) steps.push_back(keys.step(shift));
  const std::vector<TapRun> runs = tap_runs(shifts, relation.fine.dims());

  std::vector<Matches> matches(static_cast<std::size_t>(ceil_div(coarse.present, kChunk)) *
                               shifts.size());
  parallel_for(coarse.present, kChunk, [&](std::int64_t begin, std::int64_t end) {
    Matches* chunk = matches.data() + begin / kChunk * std::ssize(shifts);
    for (const TapRun& run : runs) {
      match_chunk<Key>({fine.data(), fine.data() + relation.fine.data().present}, anchors.data(),
                       static_cast<std::int32_t>(begin), static_cast<std::int32_t>(end),
                       std::span(steps).subspan(run.first, run.count), chunk + run.first);
    }
  });
  return matches;
}

/// Joins the chunks of each of the first `taps` taps, and leaves `spare` entries after them.
std::unique_ptr<host::PairLists> join(const Context& ctx, const std::vector<Matches>& matches,
                                      std::size_t taps, std::int64_t spare) {
  std::vector<std::size_t> starts(taps + 1);
  for (std::size_t i = 0; i < matches.size(); ++i) starts[i % taps + 1] += matches[i].size();
  std::partial_sum(starts.begin(), starts.end(), starts.begin());

  auto lists = std::make_unique<host::PairLists>();
  lists->storage = ctx.empty({static_cast<std::int64_t>(starts.back()) + spare}, DType::int32);
  lists->taps.resize(taps);
  parallel_for(std::ssize(lists->taps), matches.size() > taps ? 1 : kMaxTaps,
               [&](std::int64_t begin, std::int64_t end) {
                 for (auto tap = static_cast<std::size_t>(begin);
                      tap < static_cast<std::size_t>(end); ++tap) {
                   const std::size_t count = (starts[tap + 1] - starts[tap]) / 2;
                   auto* next = lists->storage.data<std::int32_t>() + starts[tap];
                   lists->taps[tap] = {{next, count}, {next + count, count}};
                   for (std::size_t i = tap; i < matches.size(); i += taps) {
                     const std::size_t found = matches[i].size() / 2;
                     std::copy_n(matches[i].data(), found, next);
                     std::copy_n(matches[i].data() + found, found, next + count);
                     next += found;
                   }
                 }
               });
  return lists;
}

struct Relations final : host::PairListKernels {
  [[nodiscard]] std::unique_ptr<EdgeLayout> build(const Context& ctx,
                                                  const KernelRelation::Data& relation,
                                                  bool /*fine_to_coarse*/) const override {
    const std::vector<Site> shifts = tap_shifts(relation);
    const std::size_t searched = relation.is_symmetric ? shifts.size() / 2 : shifts.size();
    const bool has_centre = relation.is_symmetric && shifts.size() % 2 == 1;
    const std::int64_t centre_pairs = has_centre ? relation.fine.data().present : 0;

    std::vector<Matches> matches;
    visit_keys(reach_box(relation, shifts), [&](const auto& keys) {
      if (searched > 0) matches = match_all(ctx, keys, relation, std::span(shifts).first(searched));
    });
    auto lists = join(ctx, matches, searched, centre_pairs);
    if (has_centre) {
      const auto identity =
          lists->storage.span<std::int32_t>().last(static_cast<std::size_t>(centre_pairs));
      std::iota(identity.begin(), identity.end(), 0);
      lists->taps.push_back({identity, identity});
    }
    for (std::size_t tap = lists->taps.size(); tap < shifts.size(); ++tap) {
      lists->taps.push_back(lists->taps[shifts.size() - 1 - tap].reversed());
    }
    return lists;
  }
};

}  // namespace

const RelationKernels& relation_kernels() {
  static const Relations kernels;
  return kernels;
}

}  // namespace voxlace::cpu
