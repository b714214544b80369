// A block takes one tile: it multiplies the entries as they lie, and sums them by row with a scan
// that starts afresh at each row. A second launch finishes the rows that began in an earlier tile.

#include "backends/cuda/sparse/products.cuh"

namespace voxlace::cuda {
namespace {

constexpr int kThreads = 128;
/// Odd, so that threads which each walk a run of these meet in no bank.
constexpr int kItems = PlannedRows::kTileItems / kThreads;
static_assert(kItems % 2 == 1);
constexpr int kWarps = kThreads / kWarp;

template <class T>
struct Product {
  /// A tile's share of the first row that ends in it, and of the row that goes on past it.
  struct Shares {
    Accumulator<T> head;
    Accumulator<T> tail;
  };

  PlannedRows pattern;
  Batched<T> values;
  Batched<T> x;
  Results<T> out;
  /// (B, tiles)
  Shares* shares;
};

template <class Sum>
struct Tile {
  Sum sums[PlannedRows::kTileItems];
  /// Whether an entry is the last of its row.
  bool ends_row[PlannedRows::kTileItems];
  Sum warp_sums[kWarps];
  bool warp_ends_row[kWarps];

  /// Turns products into running sums within each row.
  __device__ void scan() {
    const int lane = threadIdx.x % kWarp;
    const int warp = threadIdx.x / kWarp;
    const int first = threadIdx.x * kItems;
    Sum own[kItems];
    unsigned ends = 0;
    Sum open{};
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      own[i] = open + sums[first + i];
      ends |= unsigned{ends_row[first + i]} << i;
      open = (ends >> i & 1) != 0 ? Sum{} : own[i];
    }

    const unsigned ending_lanes = __ballot_sync(kAllLanes, ends != 0);
    const int lanes_in_row = min(lane, __clz(ending_lanes << (kWarp - 1 - lane)));
#pragma unroll
    for (int step = 1; step < kWarp; step *= 2) {
      const Sum earlier = from_lane(open, lane - step);
      if (step <= lanes_in_row) open += earlier;
    }
    if (lane == kWarp - 1) {
      warp_sums[warp] = open;
      warp_ends_row[warp] = ending_lanes != 0;
    }
    Sum before = from_lane(open, lane - 1);
    if (lane == 0) before = Sum{};
    __syncthreads();

    bool is_open = (ending_lanes & ((1U << lane) - 1)) == 0;
    for (int other = warp - 1; is_open && other >= 0; --other) {
      before += warp_sums[other];
      is_open = !warp_ends_row[other];
    }
#pragma unroll
    for (int i = 0; i < kItems; ++i)
      sums[first + i] = (ends & ((1U << i) - 1)) == 0 ? before + own[i] : own[i];
    __syncthreads();
  }
};

template <class T>
__global__ void __launch_bounds__(kThreads, sizeof(T) <= 4 ? 10 : 5)
    sum_tiles(const __grid_constant__ Product<T> product) {
  using Sum = Accumulator<T>;
  __shared__ Tile<Sum> tile;
  const PlannedRows& pattern = product.pattern;
#pragma unroll
  for (int i = 0; i < kItems; ++i) tile.ends_row[i * kThreads + threadIdx.x] = false;
  __syncthreads();
  await_earlier_kernels();

  const int first_row = pattern.tile_rows[blockIdx.x];
  const int rows = pattern.tile_rows[blockIdx.x + 1] - first_row;
  const int active = pattern.indptr[pattern.rows];
  if (first_row == pattern.rows) return;
  const int first = pattern.entries_before(blockIdx.x, first_row);
  const int entries = min(PlannedRows::kTileItems - rows, active - first);

  const std::int32_t* indices = pattern.indices + first + threadIdx.x;
  const T* values = product.values[blockIdx.y] + first + threadIdx.x;
  const T* x = product.x[blockIdx.y];
  const int left = entries - static_cast<int>(threadIdx.x);
  int columns[kItems];
  T factors[kItems];
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    columns[i] = load_once(indices + i * kThreads, i * kThreads < left, -1);
    factors[i] = load_once(values + i * kThreads, i * kThreads < left, T{});
  }
  const std::int32_t* indptr = pattern.indptr + first_row;
  for (int row = threadIdx.x; row < rows; row += kThreads) {
    const int end = indptr[row + 1] - first;
    if (end > 0) tile.ends_row[end - 1] = true;
  }
  T operands[kItems];
#pragma unroll
  for (int i = 0; i < kItems; ++i) operands[i] = load_if(x + columns[i], columns[i] >= 0, T{});
#pragma unroll
  for (int i = 0; i < kItems; ++i)
    tile.sums[i * kThreads + threadIdx.x] = Sum(factors[i]) * Sum(operands[i]);
  __syncthreads();

  tile.scan();

  auto& shares = product.shares[std::int64_t{blockIdx.y} * pattern.tiles + blockIdx.x];
  for (int row = threadIdx.x; row <= rows; row += kThreads) {
    const int begin = max(indptr[row] - first, 0);
    const int end = row < rows ? indptr[row + 1] - first : entries;
    const Sum sum = end > begin ? tile.sums[end - 1] : Sum{};
    if (row == rows) {
      shares.tail = sum;
    } else if (row == 0) {
      shares.head = sum;
    } else {
      product.out.store(std::int64_t{blockIdx.y} * pattern.rows + first_row + row, sum);
    }
  }
}

constexpr int kLanesPerHead = 4;

template <class T>
__global__ void __launch_bounds__(kThreads) sum_heads(const __grid_constant__ Product<T> product) {
  await_earlier_kernels();
  const PlannedRows& pattern = product.pattern;
  const int tile = min((blockIdx.x * kThreads + threadIdx.x) / kLanesPerHead, pattern.tiles - 1);
  const int lane = threadIdx.x % kLanesPerHead;
  const int row = pattern.tile_rows[tile];
  const bool has_head = row < pattern.tile_rows[tile + 1];
  const auto* shares = product.shares + std::int64_t{blockIdx.y} * pattern.tiles;
  Accumulator<T> sum{};
  if (has_head) {
    if (lane == 0) sum = shares[tile].head;
    const auto origin =
        static_cast<int>((std::int64_t{pattern.indptr[row]} + row) / PlannedRows::kTileItems);
#pragma unroll 4
    for (int other = origin + lane; other < tile; other += kLanesPerHead) sum += shares[other].tail;
  }
  sum = sum_of_lanes(sum, kLanesPerHead);
  const bool is_own = blockIdx.x * kThreads + threadIdx.x == tile * kLanesPerHead;
  if (has_head && is_own) product.out.store(std::int64_t{blockIdx.y} * pattern.rows + row, sum);
}

}  // namespace

void multiply_vectors(const Context& ctx, const PlannedRows& pattern, const Array& values,
                      const Array& x, const Array& out) {
  visit_float_or_complex(x.dtype(), [&]<class T>() {
    const auto items = static_cast<unsigned>(out.shape()[0]);
    const Array shares = ctx.empty({items, pattern.tiles, 2}, accumulator_of(x.dtype()));
    const Product<T> product{pattern, Batched<T>(values), Batched<T>(x), Results<T>(out),
                             static_cast<typename Product<T>::Shares*>(shares.address())};
    launch<sum_tiles<T>>(ctx, {{static_cast<unsigned>(pattern.tiles), items}, kThreads}, product);
    launch<sum_heads<T>>(
        ctx, {{blocks_for(pattern.tiles, kThreads / kLanesPerHead), items}, kThreads}, product);
  });
}

}  // namespace voxlace::cuda
