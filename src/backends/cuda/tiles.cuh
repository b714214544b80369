#pragma once

#include <cstdint>

#include "backends/cuda/ptx.cuh"
#include "backends/cuda/runtime.cuh"
#include "backends/topology.h"

namespace voxlace::cuda {

/// Rows that share a mask: the height of a tensor-core product.
inline constexpr int kGroupRows = 16;
/// Positions come in multiples of this, so that no tile needs a bound check.
inline constexpr int kTallestTile = 256;
/// The forward kernel's tiles have this many rows, or twice as many.
inline constexpr int kLowestTile = 64;
/// Taps in a word of a mask.
inline constexpr int kWordTaps = TapGroup::kSize;

/// One direction of a relation, with the output rows ordered so that neighbours have similar taps.
/// A kernel takes a tile of positions and visits only the taps that some row of it has.
struct Tiles {
  /// A position with no output row.
  static constexpr std::int32_t kNoRow = -1;

  /// Swaps a padding row with its code, which is below kNoRow.
  __device__ static std::int32_t flip_padding(std::int32_t row) { return -2 - row; }

  struct Ranked {
    std::uint32_t tile : 26;
    /// In the middle word.
    std::uint32_t taps : 6;
  };

  /// (positions,): each one's output row.
  std::int32_t* rows;
  /// (taps, positions): input rows, or -1. Written only where the tallest tile has the tap.
  std::int32_t* neighbors;
  /// For each word, the taps that each tile has: tiles of kGroupRows, then of twice that, and so
  /// on.
  std::uint32_t* masks;
  /// The tiles of kLowestTile rows, and then those of twice that, each with the most taps first.
  Ranked* ranking;
  std::int32_t positions;
  std::int32_t taps;
  /// These are the tiles of the other direction, in which the taps run backwards.
  bool is_mirrored;

  __host__ __device__ int words() const { return (taps + kWordTaps - 1) / kWordTaps; }

  /// The relation's own number for a tap here.
  __device__ int kernel_tap(int tap) const { return is_mirrored ? taps - 1 - tap : tap; }

  __device__ std::int32_t* neighbors_at(unsigned tap, unsigned position) const {
    return neighbors + std::uint64_t{tap} * static_cast<unsigned>(positions) + position;
  }

  /// The mask of the tile of `rows` positions that holds `position`.
  __device__ std::uint32_t& mask_at(int word, int rows, int position) const {
    const unsigned all = positions;
    return masks[(word + 1) * std::int64_t{2 * all / kGroupRows} - 2 * all / rows +
                 static_cast<unsigned>(position) / rows];
  }

  __device__ Ranked* ranking_of(int rows) const {
    return ranking + (rows == kLowestTile ? 0 : static_cast<unsigned>(positions) / kLowestTile);
  }

  /// Whether `neighbors_at` was written.
  __device__ bool has_tap(int tap, int position) const {
    return (mask_at(tap / kWordTaps, kTallestTile, position) >> tap % kWordTaps & 1) != 0;
  }
};

/// Each tap's edges as a list, in the order of the rows: what the weight gradient sums over.
struct Pairs {
  /// (taps, capacity) of (fine row, coarse row).
  int2* ends;
  /// (taps,)
  std::int32_t* counts;
  std::int32_t capacity;
  std::int32_t taps;
};

/// Both are built at their first use, on that context's stream, and kept with the relation.
[[nodiscard]] Tiles tiles_of(const Context& ctx, const KernelRelation& relation);
[[nodiscard]] Pairs pairs_of(const Context& ctx, const KernelRelation& relation);

}  // namespace voxlace::cuda
