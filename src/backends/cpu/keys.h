#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <compare>
#include <cstdint>
#include <limits>

#include "backends/cpu/scratch.h"
#include "backends/topology.h"
#include "core/parallel.h"

// Keys order as their cells do, and adding a step to a key moves its cell: both as long as every
// cell involved lies in the box that the keys were laid out for.

namespace voxlace::cpu {

/// A cell in 64 bits an axis, where a stride or an offset cannot overflow.
struct Site : std::array<std::int64_t, kMaxWidth> {
  static Site of(const Cell& cell) {
    Site site;
    std::ranges::copy(cell.at, site.begin());
    return site;
  }

  friend Site operator+(Site site, const Site& step) {
    for (std::size_t i = 0; i < site.size(); ++i) site[i] += step[i];
    return site;
  }
};

struct Box {
  Site lowest;
  Site highest;

  static Box of(const CoordinateSet::Data& set) {
    return {Site::of(set.lowest), Site::of(set.highest)};
  }

  void include(const Site& site) {
    for (std::size_t i = 0; i < site.size(); ++i) {
      lowest[i] = std::min(lowest[i], site[i]);
      highest[i] = std::max(highest[i], site[i]);
    }
  }

  [[nodiscard]] bool contains(const Site& site) const {
    bool inside = true;
    for (std::size_t i = 0; i < site.size(); ++i)
      inside &= lowest[i] <= site[i] && site[i] <= highest[i];
    return inside;
  }
};

/// Each axis in as many bits as the box needs.
class PackedKeys {
 public:
  using Key = std::uint64_t;
  static constexpr Key kAfterAll = std::numeric_limits<Key>::max();

  explicit PackedKeys(const Box& box) {
    for (std::size_t i = kMaxWidth; i-- > 0;) {
      weights_[i] = bits_ < 64 ? Key{1} << bits_ : 0;
      bits_ += static_cast<int>(std::bit_width(static_cast<Key>(box.highest[i] - box.lowest[i])));
    }
    origin_ = step(box.lowest);
  }

  [[nodiscard]] int bits() const { return bits_; }
  [[nodiscard]] bool fits() const { return bits_ < 64; }
  [[nodiscard]] Key key(const Site& site) const { return step(site) - origin_; }
  [[nodiscard]] Key step(const Site& offset) const {
    Key sum = 0;
    for (std::size_t i = 0; i < offset.size(); ++i)
      sum += static_cast<Key>(offset[i]) * weights_[i];
    return sum;
  }

 private:
  std::array<Key, kMaxWidth> weights_{};
  Key origin_ = 0;
  int bits_ = 0;
};

/// For the rare box that needs more than 63 bits.
struct WideKeys {
  using Key = Site;
  static constexpr Key kAfterAll{{std::numeric_limits<std::int64_t>::max()}};

  [[nodiscard]] static Key key(const Site& site) { return site; }
  [[nodiscard]] static Key step(const Site& offset) { return offset; }
};

template <class Visitor>
void visit_keys(const Box& box, const Visitor& visitor) {
  if (const PackedKeys keys(box); keys.fits()) {
    visitor(keys);
  } else {
    visitor(WideKeys{});
  }
}

/// How far a search may read past the last key.
inline constexpr int kLookAhead = 4;

/// The keys of `set`'s present cells times `scale`, ascending, then `kLookAhead` of `kAfterAll`.
template <class Keys>
Scratch<typename Keys::Key> sorted_keys(const Context& ctx, const Keys& keys,
                                        const CoordinateSet::Data& set, const Axes& scale = {}) {
  Scratch<typename Keys::Key> out(ctx, set.present + kLookAhead);
  parallel_for(set.present, 8192, [&](std::int64_t begin, std::int64_t end) {
    const Keys local = keys;
    const Cell factors = Cell::from_axes(scale, 1);
    const CellRows cells(set.coords);
    const auto* rows = set.index.data<std::int32_t>();
    auto* target = out.data();
    for (std::int64_t position = begin; position < end; ++position) {
      __builtin_prefetch(cells.data +
                         std::int64_t{rows[std::min(position + 32, end - 1)]} * cells.width);
      Site site = Site::of(cells[rows[position]]);
      for (std::size_t i = 1; i < site.size(); ++i) site[i] *= factors.at[i];
      target[position] = local.key(site);
    }
  });
  std::fill_n(out.data() + set.present, kLookAhead, Keys::kAfterAll);
  return out;
}

}  // namespace voxlace::cpu
