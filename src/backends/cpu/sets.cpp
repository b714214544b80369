#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <span>
#include <utility>

#include "backends/cpu/kernels.h"
#include "backends/cpu/keys.h"
#include "backends/cpu/orders.h"
#include "backends/cpu/subsets.h"
#include "backends/host/sorted_sets.h"

namespace voxlace::cpu {
namespace {

// Three ways to hold a cell and its row in one sortable item, from the fastest to the widest.

struct OneWord {
  using Item = std::uint64_t;
  PackedKeys keys;
  int row_bits;

  [[nodiscard]] Item item(const Site& site, std::int32_t row) const {
    return keys.key(site) << row_bits | static_cast<Item>(row);
  }
  [[nodiscard]] std::pair<Item, std::int32_t> split(Item item) const {
    return {item >> row_bits, item & ((Item{1} << row_bits) - 1)};
  }
};

struct TwoWords {
  using Item = hwy::uint128_t;
  PackedKeys keys;

  [[nodiscard]] Item item(const Site& site, std::int32_t row) const {
    return {.lo = static_cast<std::uint64_t>(row), .hi = keys.key(site)};
  }
  [[nodiscard]] static std::pair<std::uint64_t, std::int32_t> split(const Item& item) {
    return {item.hi, item.lo};
  }
};

struct WholeSite {
  using Item = std::pair<Site, std::int32_t>;

  [[nodiscard]] static Item item(const Site& site, std::int32_t row) { return {site, row}; }
  [[nodiscard]] static Item split(const Item& item) { return item; }
};

template <class Format>
void sort_items(const Context& ctx, const Format& format, typename Format::Item* items,
                std::int64_t count) {
  if (std::is_sorted(items, items + count)) return;
  if constexpr (std::is_same_v<Format, WholeSite>) {
    std::sort(items, items + count);
  } else if constexpr (std::is_same_v<Format, OneWord>) {
    sort_keyed(ctx, {items, items + count}, format.keys.bits(), format.row_bits);
  } else {
    hwy::Sorter()(items, static_cast<std::size_t>(count), hwy::SortAscending());
  }
}

/// A store of a byte may change anything, so the arguments are copies.
template <class Format>
void split_items(const Format format, const typename Format::Item* items, std::int64_t begin,
                 std::int64_t end, std::int32_t* rows, std::uint8_t* repeats) {
  for (std::int64_t i = begin; i < end; ++i) rows[i] = format.split(items[i]).second;
  if (begin == 0) repeats[begin++] = 0;
  for (std::int64_t i = begin; i < end; ++i)
    repeats[i] = format.split(items[i]).first == format.split(items[i - 1]).first ? 1 : 0;
}

template <class Format>
void sort_rows(const Context& ctx, const Format format, const CoordinateSet::Data& set,
               std::int32_t* rows, std::uint8_t* repeats) {
  const Scratch<typename Format::Item> scratch(ctx, set.present);
  auto* items = scratch.data();
  const auto fill = [&](std::int64_t begin, std::int64_t end) {
    const CellRows cells(set.coords);
    const Format local = format;
    auto* next = items + begin;
    for (auto row = static_cast<std::int32_t>(begin); row < end; ++row) {
      if (const Cell cell = cells[row]; cell.is_present())
        *next++ = local.item(Site::of(cell), row);
    }
  };
  // An item's place is known beforehand only if no row is absent.
  parallel_for(set.coords.rows(), set.present == set.coords.rows() ? 16384 : set.coords.rows(),
               fill);
  sort_items(ctx, format, items, set.present);
  parallel_for(set.present, 32768, [&](std::int64_t begin, std::int64_t end) {
    split_items(format, items, begin, end, rows, repeats);
  });
}

/// Searches that take their steps together, without branches, so that their loads overlap.
constexpr std::int64_t kSearches = 64;

/// Where the keys of each value of their leading bits begin. Wide keys have one such bucket.
template <class Keys>
class Directory {
 public:
  using Key = typename Keys::Key;

  Directory(const Context& ctx, const Keys& keys, std::span<const Key> known)
      : known_(known), starts_(ctx, std::ssize(known) / 2 + 3) {
    if constexpr (std::is_integral_v<Key>) {
      const int bits = std::min(keys.bits(), static_cast<int>(std::bit_width(known.size() / 4)));
      shift_ = keys.bits() - bits;
      last_ = (std::uint64_t{1} << bits) - 1;
    }
    std::int32_t* starts = starts_.data();
    std::fill_n(starts, last_ + 2, static_cast<std::int32_t>(known.size()));
    for (auto at = static_cast<std::int32_t>(known.size()); at-- > 0;)
      starts[bucket_of(known[at])] = at;
    for (std::uint64_t i = last_; i > 0; --i) starts[i - 1] = std::min(starts[i - 1], starts[i]);
  }

  /// Every search takes the steps that the fullest of their buckets needs.
  [[nodiscard]] std::array<std::int32_t, kSearches> lower_bounds(
      const std::array<Key, kSearches>& wanted) const {
    std::array<std::int32_t, kSearches> places;
    std::int32_t left = 0;
    for (std::int64_t i = 0; i < kSearches; ++i) {
      const std::int32_t* bucket = starts_.data() + bucket_of(wanted[i]);
      places[i] = bucket[0];
      left = std::max(left, bucket[1] - bucket[0]);
    }
    for (std::int32_t& place : places)
      place = std::min(place, static_cast<std::int32_t>(known_.size()) - left);
    for (const Key* known = known_.data(); left > 0; left /= 2) {
      for (std::int64_t i = 0; i < kSearches; ++i)
        places[i] += (left - left / 2) * std::int32_t{known[places[i] + left / 2] < wanted[i]};
    }
    return places;
  }

 private:
  /// A cell outside the box has any key.
  [[nodiscard]] std::uint64_t bucket_of(const Key& key) const {
    if constexpr (std::is_integral_v<Key>) return std::min(key >> shift_, last_);
    return 0;
  }

  std::span<const Key> known_;
  Scratch<std::int32_t> starts_;
  int shift_ = 0;
  std::uint64_t last_ = 0;
};

/// Lists each set's position, or -1, for the keys of both or of `either`, and returns their count.
/// Both lists of keys end with `kAfterAll`, and both outputs have a spare entry.
template <class Key>
std::int64_t merge_keys(std::span<const Key> lhs, std::span<const Key> rhs, bool either,
                        std::int32_t* lhs_positions, std::int32_t* rhs_positions) {
  std::int64_t count = 0;
  for (std::int32_t i = 0, j = 0; i < std::ssize(lhs) || j < std::ssize(rhs);) {
    // Without branches, which sets that interleave would make the processor miss.
    const std::int32_t in_lhs = rhs.data()[j] < lhs.data()[i] ? 0 : 1;
    const std::int32_t in_rhs = lhs.data()[i] < rhs.data()[j] ? 0 : 1;
    lhs_positions[count] = i | (in_lhs - 1);
    rhs_positions[count] = j | (in_rhs - 1);
    count += std::int32_t{either} | (in_lhs & in_rhs);
    i += in_lhs;
    j += in_rhs;
  }
  return count;
}

struct Sets final : host::SortedSetKernels {
  void sort(const Context& ctx, const CoordinateSet::Data& set, std::int32_t* rows,
            std::uint8_t* repeats) const override {
    const PackedKeys keys(Box::of(set));
    const auto row_bits =
        static_cast<int>(std::bit_width(static_cast<std::uint64_t>(set.coords.rows())));
    if (keys.bits() + row_bits <= 64) {
      sort_rows(ctx, OneWord{keys, row_bits}, set, rows, repeats);
    } else if (keys.fits()) {
      sort_rows(ctx, TwoWords{keys}, set, rows, repeats);
    } else {
      sort_rows(ctx, WholeSite{}, set, rows, repeats);
    }
  }

  void lookup(const Context& ctx, const CoordinateSet::Data& set, const Array& cells,
              const Array& rows) const override {
    const Box box = Box::of(set);
    visit_keys(box, [&]<class Keys>(const Keys& keys) {
      const auto scratch = sorted_keys(ctx, keys, set);
      const typename Keys::Key* known = scratch.data();
      const Directory<Keys> directory(ctx, keys, {known, known + set.present});
      parallel_for(cells.rows(), 2048, [&](std::int64_t begin, std::int64_t end) {
        const CellRows queries(cells);
        const auto* index = set.index.data<std::int32_t>();
        for (; begin < end; begin += kSearches) {
          const auto site_of = [&](std::int64_t i) { return Site::of(queries[begin + i]); };
          const std::int64_t count = std::min(kSearches, end - begin);
          std::array<typename Keys::Key, kSearches> wanted;
          for (std::int64_t i = 0; i < kSearches; ++i)
            wanted[i] = keys.key(site_of(std::min(i, count - 1)));
          const auto places = directory.lower_bounds(wanted);
          for (std::int64_t i = 0; i < count; ++i) {
            const bool is_found = known[places[i]] == wanted[i] && box.contains(site_of(i));
            rows.data<std::int32_t>()[begin + i] =
                is_found && places[i] < set.present ? index[places[i]] : -1;
          }
        }
      });
    });
  }
};

}  // namespace

bool index_subset(const Context& ctx, const CoordinateSet::Data& source, const Array& origins,
                  CoordinateSet::Data& set) {
  const auto kept = origins.span<std::int32_t>();
  const auto present = std::ranges::find(kept, -1) - kept.begin();
  // Only indexing counts the rows that are present.
  if (source.present == 0 || 8 * present < source.coords.rows()) return false;
  const Scratch<std::int32_t> scratch(ctx, source.coords.rows());
  std::int32_t* row_of = scratch.data();
  std::fill_n(row_of, source.coords.rows(), -1);
  for (std::int32_t row = 0; row < present; ++row) {
    if (std::exchange(row_of[kept[row]], row) >= 0) return false;
  }

  set.index = ctx.empty({set.coords.rows()}, DType::int32);
  auto* rows = set.index.data<std::int32_t>();
  const auto* source_row = source.index.data<std::int32_t>();
  for (std::int64_t position = 0; position < present; ++source_row) {
    rows[position] = row_of[*source_row];
    position += rows[position] >= 0 ? 1 : 0;
  }
  std::iota(rows + present, rows + set.coords.rows(), static_cast<std::int32_t>(present));
  set.present = present;
  set.lowest = source.lowest;
  set.highest = source.highest;
  return true;
}

CoordinateSet::Data merge_sets(const Context& ctx, const CoordinateSet::Data& lhs,
                               const CoordinateSet::Data& rhs, bool either, const FaultLog& log,
                               std::span<Array> rows) {
  Cell lowest;
  Cell highest;
  for (int i = 0; i < kMaxWidth; ++i) {
    lowest.at[i] = std::min(lhs.lowest.at[i], rhs.lowest.at[i]);
    highest.at[i] = std::max(lhs.highest.at[i], rhs.highest.at[i]);
  }
  const std::int64_t most = either ? lhs.present + rhs.present : std::min(lhs.present, rhs.present);
  for (Array& each : rows)
    each = ctx.empty({std::max(most + 1, log.capacity().value_or(0))}, DType::int32);
  auto* left = rows[0].data<std::int32_t>();
  auto* right = rows[1].data<std::int32_t>();
  std::int64_t count = 0;
  visit_keys({Site::of(lowest), Site::of(highest)}, [&]<class Keys>(const Keys& keys) {
    const std::array sorted{sorted_keys(ctx, keys, lhs), sorted_keys(ctx, keys, rhs)};
    count = merge_keys<typename Keys::Key>({sorted[0].data(), sorted[0].data() + lhs.present},
                                           {sorted[1].data(), sorted[1].data() + rhs.present},
                                           either, left, right);
  });

  CoordinateSet::Data set = host::sorted_set(ctx, count, lhs.coords.cols(), log);
  set.lowest = lowest;
  set.highest = highest;
  for (Array& each : rows) {
    each = each.slice(0, 0, set.coords.rows());
    std::ranges::fill(each.span<std::int32_t>().subspan(set.present), -1);
  }
  parallel_for(set.present, 8192, [&](std::int64_t begin, std::int64_t end) {
    const auto row_at = [](const CoordinateSet::Data& source, std::int32_t position) {
      return source.present == 0
                 ? -1
                 : source.index.data<std::int32_t>()[std::max(position, 0)] | (position >> 31);
    };
    const CellRows sources[] = {CellRows(lhs.coords), CellRows(rhs.coords)};
    const CellRows cells(set.coords);
    for (std::int64_t row = begin; row < end; ++row) {
      const std::int32_t found[] = {row_at(lhs, left[row]), row_at(rhs, right[row])};
      const int side = found[0] < 0 ? 1 : 0;
      cells.store(row, sources[side][found[side]]);
      left[row] = found[0];
      right[row] = found[1];
    }
  });
  return set;
}

const SetKernels& set_kernels() {
  static const Sets kernels;
  return kernels;
}

}  // namespace voxlace::cpu
