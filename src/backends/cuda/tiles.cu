#include <algorithm>
#include <bit>
#include <numeric>
#include <vector>

#include "backends/cuda/access.cuh"
#include "backends/cuda/argsort.cuh"
#include "backends/cuda/cell_table.cuh"
#include "backends/cuda/for_each.cuh"
#include "backends/cuda/kernels.h"
#include "backends/cuda/layout.cuh"

// Three steps: look up every tap of every output row, sort the rows by the taps that they have, and
// write the neighbours in that order.

namespace voxlace::cuda {
namespace {

constexpr int kSearchWarps = 8;
/// Neighbours are read back this many at a time.
constexpr int kPackTaps = 4;
constexpr int kMostMaskBits = 3 * kDigitBits;

/// The tap that joins each row to itself, or -1.
int centre_of(const KernelRelation::Data& relation) {
  return relation.is_symmetric && relation.taps % 2 == 1 ? relation.taps / 2 : -1;
}

/// The bits of the sort key that each tap sets. Far taps are the rarest, and go highest: the few
/// rows that have them then share tiles. The centre of a symmetric relation tells nothing, and has
/// none. Above all these, a large kernel has a bit for each side of each axis, since a surface
/// leaves whole sides empty.
std::vector<std::uint32_t> key_bits_of(const KernelRelation::Data& relation) {
  const int dims = relation.fine.dims();
  const bool has_sides = relation.taps > 2 * kDigitBits + 1;
  const int tap_bits = kMostMaskBits - (has_sides ? 2 * dims : 0);
  std::vector<std::uint32_t> bits(relation.taps);
  std::vector<double> distances(relation.taps);
  for (std::size_t i = 0; i < relation.offsets.size(); ++i) {
    const int axis = static_cast<int>(i) % dims;
    const double shift = relation.offsets[i] - relation.spec.padding[axis];
    distances[i / dims] += shift * shift * (10 + axis);  // Scans are flattest along the last axis.
    if (has_sides && shift != 0)
      bits[i / dims] |= 1U << (tap_bits + 2 * axis + (shift > 0 ? 1 : 0));
  }
  std::vector<int> taps(relation.taps);
  std::iota(taps.begin(), taps.end(), 0);
  std::erase(taps, centre_of(relation));
  std::stable_sort(taps.begin(), taps.end(),
                   [&](int a, int b) { return distances[a] < distances[b]; });
  const std::size_t count = taps.size();
  for (std::size_t rank = 0; rank < count; ++rank) {
    bits[taps[rank]] |= 1U << (rank * std::min<std::size_t>(count, tap_bits) / count);
  }
  return bits;
}

/// The counting sort that ranks the tiles of both heights. It starts as zeros.
struct Tally {
  /// By the taps that a tile lacks. Those that have none share the last count.
  unsigned tiles[2][kWordTaps];
  unsigned long long finished_blocks;
};

/// Each output row's edges, in the rows' own order.
struct Findings {
  CellRows outputs;
  std::int32_t rows;
  int words;
  /// (rows, width): written only where there is an edge.
  std::int32_t* inputs;
  int taps;
  int width;
  /// (words, rows): the word's mask, and in the upper half what its taps add to the sort key.
  unsigned long long* masks;
  /// The tap that joins each row to itself and is not recorded, or -1.
  int centre;
  Tally* tally;

  __device__ std::int32_t* inputs_of(unsigned row) const {
    return inputs + std::uint64_t{row} * static_cast<unsigned>(width);
  }
  __device__ unsigned long long& mask_of(unsigned word, unsigned row) const {
    return masks[std::uint64_t{word} * static_cast<unsigned>(rows) + row];
  }
};

struct Search {
  Findings out;
  CellTable inputs;
  TapGroup taps;
  /// Each edge is then also the reverse edge of the mirrored tap.
  bool is_symmetric;
  /// What each tap, and its mirror, adds to a mask.
  std::uint64_t marks[kWordTaps];
  std::uint64_t mirrored_marks[kWordTaps];
};

/// A block has 32 rows, and each warp some of their taps, which probe nearby slots.
template <bool FromCoarse>
__global__ void __launch_bounds__(kWarp* kSearchWarps, 6)
    find_neighbors(const __grid_constant__ Search search) {
  __shared__ std::uint64_t warp_masks[kSearchWarps][kWarp];
  const auto& [out, inputs, taps, is_symmetric, marks, mirrored_marks] = search;
  const unsigned row = blockIdx.x * kWarp + threadIdx.x;
  await_earlier_kernels();
  if (blockIdx.x == 0 && threadIdx.y == 0) {
    for (auto& counts : out.tally->tiles) counts[threadIdx.x] = 0;
    out.tally->finished_blocks = 0;
  }
  const Cell cell = row < out.rows ? out.outputs[row] : Cell::absent();
  std::uint64_t mask = 0;
#pragma unroll 1
  for (int own = threadIdx.y; own < taps.count; own += blockDim.y) {
    // Across a stride, lanes reach sites through different taps. They look those up together.
    Cell site;
    while (own < taps.count && taps.reach<FromCoarse>(cell, taps.shift[own], site) != Reach::site)
      own += blockDim.y;
    if (own >= taps.count) break;
    const std::int32_t input = inputs.find(site);
    if (input < 0) continue;
    out.inputs_of(row)[taps.first + own] = input;
    mask |= marks[own];
    if (!is_symmetric) continue;
    const unsigned mirror = out.taps - 1 - taps.first - own;
    out.inputs_of(input)[mirror] = row;
    atomicOr(&out.mask_of(mirror / kWordTaps, input), mirrored_marks[own]);
  }

  warp_masks[threadIdx.y][threadIdx.x] = mask;
  __syncthreads();
  if (threadIdx.y > 0 || row >= out.rows) return;
  for (unsigned warp = 1; warp < blockDim.y; ++warp) mask |= warp_masks[warp][threadIdx.x];
  unsigned long long& kept = out.mask_of(taps.first / kWordTaps, row);
  if (is_symmetric) {
    atomicOr(&kept, mask);
  } else {
    kept = mask;
  }
}

/// A symmetric relation looks up half its taps, and needs masks that start as zero.
void find_edges(const Context& ctx, const KernelRelation::Data& relation, bool from_coarse,
                const CellTable& inputs, const std::vector<std::uint32_t>& key_bits,
                const Findings& out) {
  const int searched = relation.is_symmetric ? relation.taps / 2 : relation.taps;
  const auto mark_of = [&](int tap) {
    return std::uint64_t{key_bits[tap]} << 32 | 1U << tap % kWordTaps;
  };
  // A fine row has a site for one tap in so many. Where rows alone fill the GPU, a warp takes that
  // many taps, so that all its lanes have something to look up.
  std::int64_t warp_taps = 1;
  if (!from_coarse && out.rows >= 512 * gpu_info(ctx.device()).multiprocessors) {
    for (const std::int64_t step : relation.spec.stride)
      warp_taps = std::min<std::int64_t>(warp_taps * step, kWordTaps);
  }
  for (const TapGroup& taps : tap_groups(relation.spec, relation.offsets, from_coarse)) {
    const int count = std::min(taps.count, searched - taps.first);
    if (count <= 0) break;
    Search search{out, inputs, taps, relation.is_symmetric, {}, {}};
    search.taps.count = count;
    for (int own = 0; own < count; ++own) {
      search.marks[own] = mark_of(taps.first + own);
      search.mirrored_marks[own] = mark_of(relation.taps - 1 - taps.first - own);
    }
    const auto warps = static_cast<unsigned>(
        ceil_div(count, std::max<std::int64_t>(ceil_div(count, kSearchWarps), warp_taps)));
    const Grid grid{blocks_for(out.rows, kWarp), dim3(kWarp, warps)};
    if (from_coarse) {
      launch<find_neighbors<true>>(ctx, grid, search);
    } else {
      launch<find_neighbors<false>>(ctx, grid, search);
    }
  }
}

/// Orders masks as a Gray code does, so that successive ones differ little, and those with rare
/// taps first, as their tiles take longest.
struct MaskKeys {
  Findings found;
  int count;
  int bits;

  __device__ MaskKeys bind() const { return *this; }
  __device__ std::int32_t item(int position) const { return position; }

  __device__ unsigned window(std::int32_t row, int shift) const {
    std::uint32_t key = found.mask_of(0, row) >> 32;
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) key ^= key >> distance;
    return ~key >> shift;
  }
};

/// Collects a row's sort key in its first word.
struct JoinKeys {
  Findings found;

  __device__ void operator()(std::int64_t row) const {
    for (int word = 1; word < found.words; ++word)
      found.mask_of(0, row) |= found.mask_of(word, row) >> 32 << 32;
  }
};

struct Arrangement {
  Findings found;
  /// Null for the rows' own order.
  const std::int32_t* order;
  Tiles tiles;
  /// Laid out as the ranking, but by tile, and with its place among those of as many taps.
  Tiles::Ranked* tickets;
};

__device__ unsigned bin_of(unsigned taps) { return kWordTaps - max(taps, 1U); }

/// The block that finishes last turns the tickets into the ranking. Ties fall in any order, which
/// no result depends on.
__device__ void rank_tiles(const Arrangement& job) {
  __shared__ unsigned starts[2][kWordTaps];
  Tally& tally = *job.found.tally;
  __syncthreads();
  const bool is_last = threadIdx.x == 0 && atomicAdd(&tally.finished_blocks, 1) == gridDim.x - 1;
  if (__syncthreads_or(is_last) == 0) return;
  __threadfence();
  const int low_tiles = job.tiles.positions / kLowestTile;
  if (const int height = threadIdx.x / kWarp; height < 2) {
    const int count = __ldcg(&tally.tiles[height][threadIdx.x % kWarp]);
    starts[height][threadIdx.x % kWarp] = height * low_tiles + sum_up_to_lane(count) - count;
  }
  __syncthreads();
#pragma unroll 8
  for (int i = threadIdx.x; i < low_tiles + low_tiles / 2; i += kTallestTile) {
    const auto ticket =
        same_bits<Tiles::Ranked>(__ldcg(reinterpret_cast<unsigned*>(job.tickets + i)));
    const int height = i < low_tiles ? 0 : 1;
    job.tiles.ranking[starts[height][bin_of(ticket.taps)] + ticket.tile] = {
        static_cast<unsigned>(i - height * low_tiles), ticket.taps};
  }
  __threadfence();
}

/// A block writes one word of one tallest tile. Forward kernels read tiles without waiting for the
/// kernel before them, so this one does not let the next start early.
__global__ void __launch_bounds__(kTallestTile)
    arrange_tiles(const __grid_constant__ Arrangement job) {
  __shared__ std::uint32_t group_masks[kTallestTile / kGroupRows];
  const auto& [found, order, tiles, tickets] = job;
  const int position = blockIdx.x * kTallestTile + threadIdx.x;
  const int word = blockIdx.y;
  const unsigned centre = found.centre - word * kWordTaps;
  // The middle word stands for all in the ranking.
  const bool is_ranked = word == gridDim.y / 2;
  await_earlier_kernels(false);
  const std::int32_t row = position >= found.rows ? Tiles::kNoRow
                           : order != nullptr     ? order[position]
                                                  : position;
  std::uint32_t mask = row >= 0 ? found.mask_of(word, row) : 0;
  const bool is_present = mask != 0 || (row >= 0 && found.outputs[row].is_present());
  using Inputs = Pack<std::int32_t, kPackTaps>;
  const auto* packs =
      reinterpret_cast<const Inputs*>(found.inputs_of(max(row, 0)) + word * kWordTaps);
  Inputs inputs[kWordTaps / kPackTaps];
#pragma unroll
  for (int pack = 0; pack < kWordTaps / kPackTaps; ++pack) {
    const bool has_edges = (mask >> pack * kPackTaps) % (1 << kPackTaps) != 0;
    inputs[pack] = load_if(packs + pack, has_edges, {});
  }
  if (centre < kWordTaps && is_present) mask |= 1U << centre;

  std::uint32_t taps = mask;
#pragma unroll
  for (int lanes = 1; lanes < kGroupRows; lanes *= 2)
    taps |= __shfl_xor_sync(kAllLanes, taps, lanes);
  if (threadIdx.x % kGroupRows == 0) group_masks[threadIdx.x / kGroupRows] = taps;
  __syncthreads();
  const int group = threadIdx.x % (kTallestTile / kGroupRows);
  taps = group_masks[group];
#pragma unroll
  for (int groups = 1; groups * kGroupRows <= kTallestTile; groups *= 2) {
    const int rows = groups * kGroupRows;
    if (threadIdx.x == group && group % groups == 0) {
      const int first = blockIdx.x * kTallestTile + group * kGroupRows;
      tiles.mask_at(word, rows, first) = taps;
      if (is_ranked && (rows == kLowestTile || rows == 2 * kLowestTile)) {
        const unsigned count = __popc(taps);
        tickets[tiles.ranking_of(rows) - tiles.ranking + first / rows] = {
            atomicAdd(&found.tally->tiles[rows / kLowestTile - 1][bin_of(count)], 1), count};
      }
    }
    taps |= __shfl_xor_sync(kAllLanes, taps, groups);
  }

  if (word == 0) tiles.rows[position] = is_present || row < 0 ? row : Tiles::flip_padding(row);
#pragma unroll
  for (int bit = 0; bit < kWordTaps; ++bit) {
    const std::int32_t input = bit == centre ? row : inputs[bit / kPackTaps].at[bit % kPackTaps];
    if ((taps >> bit & 1) != 0)
      *tiles.neighbors_at(word * kWordTaps + bit, position) = (mask >> bit & 1) != 0 ? input : -1;
  }
  __threadfence();
  if (is_ranked) rank_tiles(job);
}

std::int64_t mask_words(std::int64_t positions, int taps) {
  return ceil_div(taps, kWordTaps) * 2 * positions / kGroupRows;
}

}  // namespace

std::int64_t tile_words(std::int64_t rows, int taps) {
  const std::int64_t positions = round_up(rows, kTallestTile);
  return positions * (1 + taps) + mask_words(positions, taps) + 2 * positions / kLowestTile;
}

Stored<Tiles> view_tiles(const Array& memory, std::int64_t rows, int taps) {
  const std::int64_t positions = round_up(rows, kTallestTile);
  auto* first = memory.data<std::int32_t>();
  auto* masks = reinterpret_cast<std::uint32_t*>(first + positions * (1 + taps));
  return {{first, first + positions, masks,
           reinterpret_cast<Tiles::Ranked*>(masks + mask_words(positions, taps)),
           static_cast<std::int32_t>(positions), taps, false},
          memory};
}

Stored<Tiles> build_tiles(const Context& ctx, const KernelRelation::Data& relation,
                          bool fine_to_coarse, Array memory) {
  const CoordinateSet& outputs = fine_to_coarse ? relation.coarse : relation.fine;
  CoordinateSet::Data inputs = (fine_to_coarse ? relation.fine : relation.coarse).data();
  if (!inputs.index.defined()) set_kernels().index(ctx, inputs, {});
  const auto rows = static_cast<std::int32_t>(outputs.rows());
  if (!memory.defined()) memory = ctx.empty({tile_words(rows, relation.taps)}, DType::int32);
  const Stored<Tiles> tiles = view_tiles(memory, rows, relation.taps);
  const int words = tiles.view.words();

  const std::vector<std::uint32_t> key_bits = key_bits_of(relation);
  const auto mask_bits =
      static_cast<int>(std::bit_width(*std::max_element(key_bits.begin(), key_bits.end())));

  const auto width = static_cast<int>(round_up(relation.taps, kPackTaps));
  // One allocation, since each costs the host as much as a launch: table, tickets, masks and tally.
  const std::int64_t table_size = std::int64_t{rows} * width;
  const std::int64_t first_mask = table_size + 2 * tiles.view.positions / kLowestTile;
  const std::int64_t mask_count = std::int64_t{words} * rows;
  const Array scratch =
      ctx.empty({first_mask + 2 * mask_count + std::int64_t{sizeof(Tally) / sizeof(std::int32_t)}},
                DType::int32);
  const Array cleared = scratch.slice(0, first_mask, scratch.size());
  if (relation.is_symmetric) device_kernels().fill_bytes(ctx, cleared, 0);
  auto* masks = static_cast<unsigned long long*>(cleared.address());
  const Findings found{CellRows(outputs.coords()),
                       rows,
                       words,
                       scratch.data<std::int32_t>(),
                       relation.taps,
                       width,
                       masks,
                       centre_of(relation),
                       reinterpret_cast<Tally*>(masks + mask_count)};
  find_edges(ctx, relation, fine_to_coarse, CellTable(inputs), key_bits, found);
  if (words > 1) for_each(ctx, rows, JoinKeys{found});
  const Array order =
      mask_bits > 0 ? argsort(ctx, rows, MaskKeys{found, rows, mask_bits}) : Array();
  launch<arrange_tiles>(ctx, {dim3(tiles.view.positions / kTallestTile, words), kTallestTile},
                        Arrangement{found, order.data<std::int32_t>(), tiles.view,
                                    reinterpret_cast<Tiles::Ranked*>(found.inputs + table_size)});
  return tiles;
}

}  // namespace voxlace::cuda
