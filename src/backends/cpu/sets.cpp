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

template <class Format>
void sort_rows(const Context& ctx, const Format format, const CoordinateSet::Data& set,
               std::int32_t* rows, std::uint8_t* repeats) {
  const Scratch<typename Format::Item> scratch(ctx, set.present);
  auto* items = scratch.data();
  const CellRows cells(set.coords);
  const auto fill = [&](std::int64_t begin, std::int64_t end) {
    auto* next = items + begin;
    for (auto row = static_cast<std::int32_t>(begin); row < end; ++row) {
      if (const Cell cell = cells[row]; cell.is_present())
        *next++ = format.item(Site::of(cell), row);
    }
  };
  // An item's place is known beforehand only if no row is absent.
  parallel_for(set.coords.rows(), set.present == set.coords.rows() ? 16384 : set.coords.rows(),
               fill);
  sort_items(ctx, format, items, set.present);
  parallel_for(set.present, 32768, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      const auto [key, row] = format.split(items[i]);
      rows[i] = row;
      repeats[i] = i > 0 && key == format.split(items[i - 1]).first ? 1 : 0;
    }
  });
}

/// Searches that take their steps together, without branches, so that their loads overlap.
constexpr std::int64_t kSearches = 64;

/// The searches start within the range of the `wanted` keys, which is short if those ascend.
template <class Key>
std::array<std::int64_t, kSearches> lower_bounds(std::span<const Key> known,
                                                 const std::array<Key, kSearches>& wanted) {
  const auto [least, greatest] = std::ranges::minmax(wanted, std::less());
  const auto first = std::lower_bound(known.begin(), known.end(), least);
  std::array<std::int64_t, kSearches> places;
  places.fill(first - known.begin());
  for (auto left = std::lower_bound(first, known.end(), greatest) - first; left > 0; left /= 2) {
    for (std::int64_t i = 0; i < kSearches; ++i)
      places[i] += (left - left / 2) * std::int64_t{known[places[i] + left / 2] < wanted[i]};
  }
  return places;
}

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
      parallel_for(cells.rows(), 2048, [&](std::int64_t begin, std::int64_t end) {
        for (; begin < end; begin += kSearches) {
          const std::int64_t count = std::min(kSearches, end - begin);
          const auto site_of = [&](std::int64_t i) { return Site::of(CellRows(cells)[begin + i]); };
          std::array<typename Keys::Key, kSearches> wanted;
          for (std::int64_t i = 0; i < kSearches; ++i)
            wanted[i] = keys.key(site_of(std::min(i, count - 1)));
          const auto places = lower_bounds(std::span(known, known + set.present), wanted);
          for (std::int64_t i = 0; i < count; ++i) {
            const bool is_found = known[places[i]] == wanted[i] && box.contains(site_of(i));
            rows.data<std::int32_t>()[begin + i] = is_found && places[i] < set.present
                                                       ? set.index.data<std::int32_t>()[places[i]]
                                                       : -1;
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
                               const CoordinateSet::Data& rhs, bool either, std::span<Array> rows) {
  CoordinateSet::Data set;
  for (int i = 0; i < kMaxWidth; ++i) {
    set.lowest.at[i] = std::min(lhs.lowest.at[i], rhs.lowest.at[i]);
    set.highest.at[i] = std::max(lhs.highest.at[i], rhs.highest.at[i]);
  }
  const std::int64_t most = either ? lhs.present + rhs.present : std::min(lhs.present, rhs.present);
  for (Array& each : rows) each = ctx.empty({most + 1}, DType::int32);
  auto* left = rows[0].data<std::int32_t>();
  auto* right = rows[1].data<std::int32_t>();
  visit_keys(Box::of(set), [&]<class Keys>(const Keys& keys) {
    const std::array sorted{sorted_keys(ctx, keys, lhs), sorted_keys(ctx, keys, rhs)};
    set.present = merge_keys<typename Keys::Key>({sorted[0].data(), sorted[0].data() + lhs.present},
                                                 {sorted[1].data(), sorted[1].data() + rhs.present},
                                                 either, left, right);
  });
  for (Array& each : rows) each = each.slice(0, 0, set.present);

  set.coords = ctx.empty({set.present, lhs.coords.cols()}, DType::int32);
  set.index = ctx.empty({set.present}, DType::int32);
  std::iota(set.index.data<std::int32_t>(), set.index.data<std::int32_t>() + set.present, 0);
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
