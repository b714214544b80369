#include "backends/cpu/microkernels.h"

#include <algorithm>

#include "backends/cpu/amx.h"
#include "backends/cpu/instruction_sets.h"
#include "core/arithmetic.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/microkernels.cpp"
#include <hwy/foreach_target.h>  // Includes this file again for each instruction set.
#include <hwy/highway.h>

#include "backends/cpu/vector_sizes.h"

HWY_BEFORE_NAMESPACE();
namespace voxlace::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Words of one value.
struct Singles {
  static constexpr std::int64_t kValues = 1;

  template <class Vector>
  static HWY_INLINE Vector multiply_add(Vector a, Vector b, Vector sum) {
    return hn::MulAdd(a, b, sum);
  }
};

/// Words of two bfloat16 values, for AVX-512 alone.
struct Doublets {
  static constexpr std::int64_t kValues = 2;

  template <class Vector>
  static HWY_INLINE Vector multiply_add(Vector a, Vector b, Vector sum) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
};

/// Sums in registers. Each is one chain of multiply-adds in the order of `add`, so its bits do not
/// depend on the tile that it falls in. They start at zero, so that nothing waits for memory.
template <int Rows, int Vectors, class Words, class Real>
class RegisterTile {
 public:
  HWY_INLINE RegisterTile() {
#pragma GCC unroll 32
    for (int i = 0; i < Rows * Vectors; ++i) tile_[i / Vectors][i % Vectors] = hn::Zero(Tag());
  }

  /// Adds `left(r) * right[n]` at each row r and column n.
  template <class Left>
  HWY_INLINE void add(const Left& left, const Real* right) {
    hn::Vec<Tag> factors[Vectors];
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) factors[v] = hn::LoadU(Tag(), right + v * kLanes<Real>);
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
      const auto value = hn::Set(Tag(), left(r));
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v)
        tile_[r][v] = Words::multiply_add(value, factors[v], tile_[r][v]);
    }
  }

  HWY_INLINE void add_to(Real* const* sums, std::int64_t column) const {
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
      Real* row = sums[r] + column;
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v, row += kLanes<Real>)
        hn::StoreU(hn::Add(tile_[r][v], hn::LoadU(Tag(), row)), Tag(), row);
    }
  }

 private:
  using Tag = hn::ScalableTag<Real>;

  hn::Vec<Tag> tile_[Rows][Vectors];
};

/// Memory that is fetched a little in each step of the multiplications.
struct Trickle {
  const std::byte* next;
  std::int64_t step_bytes;

  HWY_INLINE void fetch() {
    __builtin_prefetch(next, 0, 2);
    next += step_bytes;
  }
};

template <int Rows, int Vectors, bool IsContiguous, class Words, class Real>
HWY_INLINE void multiply_tile(const RowProducts<Real>& p, std::int64_t row, std::int64_t column,
                              Trickle& upcoming) {
  RegisterTile<Rows, Vectors, Words, Real> tile;
  const Real* rows[Rows];
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r) rows[r] = p.left[row + r];
  const Real* panel = p.right + column * p.depth;
  const std::int64_t step = IsContiguous ? 1 : p.left_step;
#pragma GCC unroll 2
  for (std::int64_t at = 0; at != p.depth * step; at += step, panel += Vectors * kLanes<Real>) {
    if constexpr (IsContiguous && Vectors == kTileVectors) upcoming.fetch();
    tile.add([&](int r) { return rows[r][at]; }, panel);
  }
  tile.add_to(p.sums + row, column);
}

/// The last panel, of `vectors` <= `Vectors` vectors.
template <int Rows, int Vectors, bool IsContiguous, class Words, class Real>
HWY_INLINE void multiply_narrow(const RowProducts<Real>& p, std::int64_t row, std::int64_t column,
                                Trickle& upcoming) {
  if constexpr (Vectors > 0) {
    if (p.width - column == Vectors * kLanes<Real>) {
      multiply_tile<Rows, Vectors, IsContiguous, Words>(p, row, column, upcoming);
    } else {
      multiply_narrow<Rows, Vectors - 1, IsContiguous, Words>(p, row, column, upcoming);
    }
  }
}

template <int Rows, bool IsContiguous, class Words, class Real>
HWY_INLINE void multiply_rows(const RowProducts<Real>& p, std::int64_t row, Trickle& upcoming) {
  constexpr std::int64_t kPanelWidth = kTileVectors * kLanes<Real>;
  // Fetches are spread over the panels, so that they do not queue up behind each other.
  std::int64_t fetched = 0;
  const auto fetch_until = [&](std::int64_t end) {
    if (!IsContiguous || p.fetch_ahead == 0) return;
    for (; fetched < end; fetched += kLine<Real>) {
      for (int r = 0; r < Rows; ++r) __builtin_prefetch(p.left[row + p.fetch_ahead + r] + fetched);
    }
  };
  std::int64_t column = 0;
  for (; column + kPanelWidth <= p.width; column += kPanelWidth) {
    fetch_until(column + 2 * kPanelWidth > p.width ? p.depth
                                                   : std::min(p.depth, column + kPanelWidth));
    multiply_tile<Rows, kTileVectors, IsContiguous, Words>(p, row, column, upcoming);
  }
  fetch_until(p.depth);
  multiply_narrow<Rows, kTileVectors - 1, IsContiguous, Words>(p, row, column, upcoming);
}

template <bool IsContiguous, class Words, class Real>
HWY_NOINLINE void multiply_all(const RowProducts<Real> p) {
  Trickle upcoming{reinterpret_cast<const std::byte*>(p.right), 0};
  if (p.next_right != nullptr) {
    // Each tile of rows reads all of `right`, so this pace ends with the last of them.
    constexpr std::int64_t kPanelRowBytes = kTileVectors * kLanes<Real> * sizeof(Real);
    upcoming = {reinterpret_cast<const std::byte*>(p.next_right),
                std::min<std::int64_t>(64, ceil_div(kPanelRowBytes * kTileRows, p.count))};
  }
  std::int64_t row = 0;
  for (; row + kTileRows <= p.count; row += kTileRows)
    multiply_rows<kTileRows, IsContiguous, Words>(p, row, upcoming);
  if (row < p.count) multiply_rows<kTileRows / 2, IsContiguous, Words>(p, row, upcoming);
}

template <class Words, class Real>
void multiply_add(const RowProducts<Real>& products) {
  if (products.left_step == 1) {
    multiply_all<true, Words>(products);
  } else {
    multiply_all<false, Words>(products);
  }
}

/// One cache line of each of many rows.
struct Lines {
  const void* const* rows;
  std::int64_t offset;

  HWY_INLINE void fetch(std::int64_t row) const {
    __builtin_prefetch(static_cast<const std::byte*>(rows[row]) + offset, 0, 2);
  }
};

/// The tile from (top, column), cut to the edges of the sums. One fetch in each step keeps memory
/// busy, where a burst of them would stall the multiplications.
template <int Rows, int Vectors, class Real>
HWY_NOINLINE void add_outer_tile(const OuterProducts<Real>& p, std::int64_t top,
                                 std::int64_t column, Lines upcoming) {
  if constexpr (Rows > 2) {
    if (p.height - top < Rows) return add_outer_tile<Rows - 2, Vectors>(p, top, column, upcoming);
  }
  if constexpr (Vectors > 1) {
    if (p.width - column < Vectors * kLanes<Real>)
      return add_outer_tile<Rows, Vectors - 1>(p, top, column, upcoming);
  }
  Real* sums[Rows];
  for (int r = 0; r < Rows; ++r) sums[r] = p.sums + (top + r) * p.width;
  RegisterTile<Rows, Vectors, Singles, Real> tile;
#pragma GCC unroll 2
  for (std::int64_t k = 0; k < p.depth; ++k) {
    upcoming.fetch(k);
    const Real* left = static_cast<const Real*>(p.left[k]) + top;
    tile.add([left](int r) { return left[r]; }, static_cast<const Real*>(p.right[k]) + column);
  }
  tile.add_to(sums, column);
}

template <class Real>
void add_outer_products(const OuterProducts<Real>& products) {
  constexpr std::int64_t kPanelWidth = kTileVectors * kLanes<Real>;
  const OuterProducts<Real> p = products;
  const std::int64_t left_lines = ceil_div(p.height, kLine<Real>);
  const std::int64_t lines = left_lines + ceil_div(p.width, kLine<Real>);
  const auto upcoming = [&](std::int64_t line) {
    return line < left_lines ? Lines{p.left + p.fetch_ahead, 64 * line}
                             : Lines{p.right + p.fetch_ahead, 64 * (line - left_lines)};
  };
  const std::int64_t tiles = ceil_div(p.height, kTileRows) * ceil_div(p.width, kPanelWidth);
  std::int64_t tile = 0;
  for (std::int64_t column = 0; column < p.width; column += kPanelWidth) {
    for (std::int64_t top = 0; top < p.height; top += kTileRows, ++tile) {
      add_outer_tile<kTileRows, kTileVectors>(p, top, column,
                                              upcoming(tile * std::min(lines, tiles) / tiles));
    }
  }
  for (std::int64_t line = tiles; line < lines; ++line) {
    for (std::int64_t k = 0; k < p.depth; ++k) upcoming(line).fetch(k);
  }
}

template <class T>
HWY_INLINE void fetch_row(const T* row, std::int64_t channels) {
  for (std::int64_t c = 0; c < channels; c += kLine<T>) __builtin_prefetch(row + c);
}

/// Calls `step(c)` over [0, count), in runs that the compiler makes vectors of, conversions
/// included.
template <class Step>
HWY_INLINE void for_each_channel(std::int64_t count, const Step& step) {
  constexpr std::int64_t kRun = 16;
  std::int64_t first = 0;
  for (; first + kRun <= count; first += kRun) {
#pragma omp simd
    for (std::int64_t c = 0; c < kRun; ++c) step(first + c);
  }
  for (std::int64_t c = 0; c < count % kRun; ++c) step(first + c);
}

/// `value_of(sum, channel)` is what the residual is added to.
template <class T, class Real, class Step>
HWY_INLINE void store_rows_after(const RowStores<Real>& p, const Step& value_of) {
  const auto* residual = static_cast<const T*>(p.residual);
  const std::int64_t ahead = std::clamp<std::int64_t>(24 * kLine<T> / p.channels, 3, 24);
  const auto finished = [&](Real sum)
                            HWY_ATTR { return rounded<T>(sum < p.floor ? p.floor : sum); };
  for (std::int64_t i = 0; i < p.count; ++i) {
    const std::int64_t upcoming = p.rows[std::min(i + ahead, p.count - 1)] * p.channels;
    fetch_row(static_cast<T*>(p.out) + upcoming, p.channels);
    const Real* HWY_RESTRICT sums = p.sums + i * p.width;
    T* HWY_RESTRICT out = static_cast<T*>(p.out) + p.rows[i] * p.channels;
    if (residual == nullptr) {
      for_each_channel(p.channels,
                       [&](std::int64_t c) HWY_ATTR { out[c] = finished(value_of(sums[c], c)); });
      continue;
    }
    fetch_row(residual + upcoming, p.channels);
    const T* HWY_RESTRICT added = residual + p.rows[i] * p.channels;
    for_each_channel(p.channels, [&](std::int64_t c) HWY_ATTR {
      out[c] = finished(value_of(sums[c], c) + static_cast<Real>(added[c]));
    });
  }
}

template <class T, class Real>
void store_rows(const RowStores<Real>& stores) {
  const RowStores<Real> p = stores;
  if (p.factors.means == nullptr)
    return store_rows_after<T>(p, [](Real sum, std::int64_t /*c*/) HWY_ATTR { return sum; });
  store_rows_after<T>(p, [factors = p.factors](Real sum, std::int64_t c)
                             HWY_ATTR { return factors.template normed<T>(rounded<T>(sum), c); });
}

template <class T, class Words, class Real>
void gather_rows(const RowGathers<Real>& gathers) {
  const RowGathers<Real> p = gathers;
  for (std::int64_t first = 0; first < p.channels; first += p.panel_width) {
    const std::int64_t stride = std::min(p.panel_width, p.width - first);
    const std::int64_t count = std::min(p.panel_width, p.channels - first);
    for (std::int64_t k = 0; k < p.depth; ++k) {
      Real* HWY_RESTRICT words = p.panels + first * p.depth + k * stride;
      const T* HWY_RESTRICT row = static_cast<const T*>(p.rows[k * Words::kValues]) + first;
      if constexpr (Words::kValues == 1) {
        for_each_channel(count,
                         [&](std::int64_t c) HWY_ATTR { words[c] = static_cast<Real>(row[c]); });
      } else {
        const T* HWY_RESTRICT next = static_cast<const T*>(p.rows[2 * k + 1]) + first;
        for_each_channel(count, [&](std::int64_t c) HWY_ATTR {
          words[c] = same_bits<Real>(std::uint32_t{next[c].bits} << 16 | row[c].bits);
        });
      }
    }
  }
}

template <class Words, class Real>
double saturate(std::int64_t rounds) {
  constexpr int kChains = 14;
  const hn::ScalableTag<Real> tag;
  volatile Real opaque = 0.75;
  const auto factor = hn::Set(tag, opaque);
  hn::Vec<decltype(tag)> chains[kChains];
  for (auto& chain : chains) chain = hn::Set(tag, opaque);
  for (std::int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 14
    for (auto& chain : chains) chain = Words::multiply_add(factor, factor, chain);
  }
  for (const auto& chain : chains) opaque = hn::GetLane(chain);
  return 2.0 * kChains * Words::kValues * static_cast<double>(kLanes<Real> * rounds);
}

template <class T, class Words = Singles, class Real = Accumulator<T>>
Microkernels<Real> table() {
  return {{kLanes<Real>, kTileVectors * kLanes<Real>, Words::kValues},
          kTileRows,
          kTileVectors * kLanes<Real>,
          kTileRows / 3,
          512,
          multiply_add<Words, Real>,
          std::is_same_v<T, Real> ? add_outer_products<Real> : nullptr,
          store_rows<T, Real>,
          gather_rows<T, Words, Real>,
          saturate<Words, Real>};
}

}  // namespace

void describe_target(Target* target) {
  *target = {table<Float16>(), table<BFloat16>(), table<float>(), table<double>(),
             hwy::TargetName(HWY_TARGET)};
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  target->name = "AVX-512";
  if (has_avx512_bf16()) {
    target->bfloat16 = table<BFloat16, Doublets>();
    target->name = use_amx(target->bfloat16) ? "AVX-512 and AMX" : "AVX-512 and BF16";
  }
#endif
}

}  // namespace voxlace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlace::cpu {
namespace {

HWY_EXPORT(describe_target);

}  // namespace

Target best_target() {
  Target target{};
  HWY_DYNAMIC_DISPATCH(describe_target)(&target);
  return target;
}

}  // namespace voxlace::cpu
#endif
