#pragma once

#include <bit>
#include <cstdint>
#include <vector>

#include "backends/portable/packs.h"
#include "core/arithmetic.h"
#include "voxlace/array.h"
#include "voxlace/axes.h"
#include "voxlace/kernel_spec.h"

#ifdef __CUDA_ARCH__
#define VOXLACE_UNROLL _Pragma("unroll")
#elif defined(__CUDACC__)
#define VOXLACE_UNROLL
#else
#define VOXLACE_UNROLL _Pragma("GCC unroll 8")
#endif

namespace voxlace {

inline constexpr int kMaxWidth = 1 + kMaxDims;

/// A row of coordinates, batch index first, with zeros on the axes that a set does not have.
/// Loops over it have a fixed length, so that it stays in registers whatever the dimension.
struct Cell {
  std::int32_t at[kMaxWidth];

  VOXLACE_HD static Cell absent() { return {{-1}}; }
  [[nodiscard]] VOXLACE_HD bool is_present() const { return at[0] >= 0; }

  /// Spatial values from `axes`, and `rest` everywhere else.
  static Cell from_axes(const Axes& axes, std::int32_t rest) {
    Cell cell{{rest, rest, rest, rest, rest}};
    for (int axis = 0; axis < axes.size(); ++axis) cell.at[1 + axis] = axes[axis];
    return cell;
  }

  VOXLACE_HD friend bool operator==(const Cell& a, const Cell& b) {
    std::int32_t difference = 0;
    VOXLACE_UNROLL
    for (int i = 0; i < kMaxWidth; ++i) difference |= a.at[i] ^ b.at[i];
    return difference == 0;
  }

  /// Lexicographic, with absent cells last.
  VOXLACE_HD friend bool operator<(const Cell& a, const Cell& b) {
    if (a.at[0] != b.at[0])
      return static_cast<std::uint32_t>(a.at[0]) < static_cast<std::uint32_t>(b.at[0]);
    VOXLACE_UNROLL
    for (int i = 1; i < kMaxWidth; ++i) {
      if (a.at[i] != b.at[i]) return a.at[i] < b.at[i];
    }
    return false;
  }
};

/// The rows of a packed int32 (N, width) array that the library allocated.
struct CellRows {
  std::int32_t* data;
  int width;

  explicit CellRows(const Array& cells)
      : data(cells.data<std::int32_t>()), width(static_cast<int>(cells.cols())) {}

  VOXLACE_HD Cell operator[](std::int64_t row) const {
    if (width == 4) {
      const auto all = portable::load<4>(data + 4 * row);
      return {{all.at[0], all.at[1], all.at[2], all.at[3], 0}};
    }
    Cell cell;
    VOXLACE_UNROLL
    for (int i = 0; i < kMaxWidth; ++i) cell.at[i] = i < width ? data[row * width + i] : 0;
    return cell;
  }

  VOXLACE_HD void store(std::int64_t row, const Cell& cell) const {
    if (width == 4)
      return portable::store<4>(data + 4 * row, {{cell.at[0], cell.at[1], cell.at[2], cell.at[3]}});
    VOXLACE_UNROLL
    for (int i = 0; i < kMaxWidth; ++i) {
      if (i < width) data[row * width + i] = cell.at[i];
    }
  }
};

/// Rounds down. Division is slow, and strides are mostly powers of two.
template <class Integer>
VOXLACE_HD Integer divided(Integer value, std::int32_t stride) {
  if ((stride & (stride - 1)) != 0) return floor_div<Integer>(value, stride);
#ifdef __CUDA_ARCH__
  return value >> (__ffs(stride) - 1);
#else
  return value >> std::countr_zero(static_cast<std::uint32_t>(stride));
#endif
}

enum class Reach : std::uint8_t { site, nothing, beyond_int32 };

/// Up to 32 consecutive taps of a kernel, seen from one side. Small enough to pass to a GPU kernel.
struct TapGroup {
  static constexpr int kSize = 32;

  int first;
  int count;
  bool from_coarse;
  Cell stride;
  /// offset - padding, which fits since each is within kMaxReach.
  Cell shift[kSize];

  /// The cell on the other side that the tap with shift `by` joins to `from`.
  VOXLACE_HD Reach reach(const Cell& from, const Cell& by, Cell& to) const {
    return from_coarse ? reach<true>(from, by, to) : reach<false>(from, by, to);
  }

  template <bool FromCoarse>
  VOXLACE_HD Reach reach(const Cell& from, const Cell& by, Cell& to) const {
    bool fits = true;
    bool on_lattice = from.is_present();
    to.at[0] = from.at[0];
    VOXLACE_UNROLL
    for (int i = 1; i < kMaxWidth; ++i) {
      std::int64_t value = std::int64_t{from.at[i]} * stride.at[i] + by.at[i];
      if constexpr (!FromCoarse) {
        const std::int64_t scaled = std::int64_t{from.at[i]} - by.at[i];
        value = divided(scaled, stride.at[i]);
        on_lattice &= value * stride.at[i] == scaled;
      }
      fits &= fits_int32(value);
      to.at[i] = static_cast<std::int32_t>(value);
    }
    if (!on_lattice) return Reach::nothing;
    return fits ? Reach::site : Reach::beyond_int32;
  }
};

/// All taps of a spelled-out kernel, whose `offsets` are those of `kernel_offsets`.
inline std::vector<TapGroup> tap_groups(const KernelSpec& spec,
                                        const std::vector<std::int32_t>& offsets,
                                        bool from_coarse) {
  const int dims = spec.stride.size();
  const int taps = static_cast<int>(offsets.size()) / dims;
  std::vector<TapGroup> groups;
  auto offset = offsets.begin();
  for (int tap = 0; tap < taps; ++tap) {
    if (tap % TapGroup::kSize == 0) {
      groups.push_back({tap, 0, from_coarse, Cell::from_axes(spec.stride, 1), {}});
    }
    Cell& shift = groups.back().shift[groups.back().count++];
    for (int axis = 0; axis < dims; ++axis) shift.at[1 + axis] = *offset++ - spec.padding[axis];
  }
  return groups;
}

}  // namespace voxlace
