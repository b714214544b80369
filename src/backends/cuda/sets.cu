#include "backends/cuda/argsort.cuh"
#include "backends/cuda/cell_table.cuh"
#include "backends/cuda/for_each.cuh"
#include "backends/cuda/kernels.h"

namespace voxlace::cuda {
namespace {

/// An empty table for `rows`, followed by `extra` words that are all ones too.
Array empty_table(const Context& ctx, std::int64_t rows, std::int64_t extra = 0) {
  Array slots = ctx.empty({CellTable::slots_for(rows) + extra}, DType::uint32);
  device_kernels().fill_bytes(ctx, slots, 0xff);
  return slots;
}

struct InsertRows {
  CellTable table;
  Faults faults;

  __device__ void operator()(std::int64_t row) const {
    const Cell cell = table.cells()[row];
    if (!cell.is_present()) return;
    const std::int32_t repeat = table.insert(cell, static_cast<std::int32_t>(row));
    if (repeat >= 0) faults.report(Fault::duplicate, repeat);
  }
};

struct FindRows {
  CellTable table;
  CellRows queries;
  std::int32_t* rows;

  __device__ void operator()(std::int64_t i) const { rows[i] = table.find(queries[i]); }
};

/// Maps int32 to uint32 in the same order.
__device__ std::uint32_t ordinal(std::int32_t value) {
  return static_cast<std::uint32_t>(value) ^ 0x80000000U;
}

/// One row for each distinct cell, in no particular order, and the box around them.
struct DistinctRows {
  static constexpr int kBoxWords = 2 * kMaxWidth;

  CellTable table;
  std::int64_t candidates;
  std::int32_t* rows;
  std::uint32_t* count_less_one;
  /// Minima: of each axis's ordinals, then of their complements.
  std::uint32_t* box;

  __device__ int count() const { return static_cast<int>(*count_less_one + 1); }
};

constexpr int kCollectThreads = 512;

__global__ void __launch_bounds__(kCollectThreads)
    collect_distinct(const __grid_constant__ DistinctRows out) {
  __shared__ std::uint32_t box[DistinctRows::kBoxWords];
  __shared__ std::uint32_t found;
  await_earlier_kernels();
  if (threadIdx.x < DistinctRows::kBoxWords) box[threadIdx.x] = 0xffffffffU;
  if (threadIdx.x == 0) found = 0;
  __syncthreads();

  const std::int64_t row = std::int64_t{blockIdx.x} * kCollectThreads + threadIdx.x;
  const Cell cell = row < out.candidates ? out.table.cells()[row] : Cell::absent();
  const bool is_new =
      cell.is_present() && out.table.insert(cell, static_cast<std::int32_t>(row)) < 0;
  const std::uint32_t place = is_new ? atomicAdd(&found, 1) : 0;
#pragma unroll
  for (int i = 0; i < DistinctRows::kBoxWords; ++i) {
    const std::uint32_t value = ordinal(cell.at[i % kMaxWidth]) ^ (i < kMaxWidth ? 0 : 0xffffffffU);
    const std::uint32_t least = __reduce_min_sync(kAllLanes, is_new ? value : 0xffffffffU);
    if (threadIdx.x % kWarp == 0) atomicMin(box + i, least);
  }
  __syncthreads();
  if (threadIdx.x < DistinctRows::kBoxWords) atomicMin(out.box + threadIdx.x, box[threadIdx.x]);
  if (threadIdx.x == 0) found = atomicAdd(out.count_less_one, found) + 1;
  __syncthreads();
  if (is_new) out.rows[found + place] = static_cast<std::int32_t>(row);
}

/// A cell's key is its axes' offsets in the box, each in as many bits as the box needs.
struct CellKeys {
  DistinctRows distinct;

  struct Bound {
    CellRows cells;
    const std::int32_t* rows;
    int count;
    int bits;
    std::uint32_t lowest[kMaxWidth];
    int first_bit[kMaxWidth];

    __device__ std::int32_t item(int position) const { return rows[position]; }

    __device__ unsigned window(std::int32_t row, int shift) const {
      const Cell cell = cells[row];
      unsigned key = 0;
#pragma unroll
      for (int i = 0; i < kMaxWidth; ++i) {
        const std::uint32_t offset = ordinal(cell.at[i]) - lowest[i];
        const int up = first_bit[i] - shift;
        if (up > -32 && up < 32) key |= up >= 0 ? offset << up : offset >> -up;
      }
      return key;
    }
  };

  __device__ Bound bind() const {
    Bound keys{distinct.table.cells(), distinct.rows, distinct.count(), 0, {}, {}};
#pragma unroll
    for (int i = kMaxWidth - 1; i >= 0; --i) {
      keys.lowest[i] = distinct.box[i];
      keys.first_bit[i] = keys.bits;
      keys.bits += 32 - __clz(~distinct.box[kMaxWidth + i] - keys.lowest[i]);
    }
    return keys;
  }
};

/// Runs for one index past the rows, which writes the count even if there are none.
struct WriteSorted {
  DistinctRows distinct;
  const std::int32_t* order;
  CellTable table;
  std::int32_t rows;
  std::int32_t* active_rows;

  __device__ void operator()(std::int64_t row) const {
    const int count = min(distinct.count(), rows);
    if (row == rows) {
      if (active_rows != nullptr) *active_rows = count;
      return;
    }
    const Cell cell = row < count ? distinct.table.cells()[order[row]] : Cell::absent();
    table.cells().store(row, cell);
    if (row < count) table.insert_new(cell, static_cast<std::int32_t>(row));
  }
};

struct Sets final : SetKernels {
  void index(const Context& ctx, CoordinateSet::Data& set, Faults faults) const override {
    set.index = empty_table(ctx, set.coords.rows());
    for_each(ctx, set.coords.rows(), InsertRows{CellTable(set), faults});
  }

  void lookup(const Context& ctx, const CoordinateSet::Data& set, const Array& cells,
              const Array& rows) const override {
    for_each(ctx, cells.rows(),
             FindRows{CellTable(set), CellRows(cells), rows.data<std::int32_t>()});
  }

  CoordinateSet::Data distinct(const Context& ctx, const Array& cells, const FaultLog& log,
                               const Array& inverse) const override {
    const std::int64_t candidates = cells.rows();
    const Array slots = empty_table(ctx, candidates, DistinctRows::kBoxWords);
    const Array unordered = ctx.empty({candidates}, DType::int32);
    const DistinctRows found{CellTable(cells, slots), candidates, unordered.data<std::int32_t>(),
                             log.faults().words + Faults::kDistinctWord,
                             slots.data<std::uint32_t>() + CellTable::slots_for(candidates)};
    launch<collect_distinct>(ctx, {blocks_for(candidates, kCollectThreads), kCollectThreads},
                             found);
    // Reading the count before the sort is queued lets the host run ahead while it works.
    const std::int64_t rows = log.capacity() ? *log.capacity() : log.check(ctx);
    const Array order = argsort(ctx, log.capacity() ? candidates : rows, CellKeys{found});

    CoordinateSet::Data set{.coords = ctx.empty({rows, cells.cols()}, DType::int32),
                            .index = empty_table(ctx, rows)};
    if (log.capacity()) set.active_rows = ctx.empty({1}, DType::int32);
    for_each(ctx, rows + 1,
             WriteSorted{found, order.data<std::int32_t>(), CellTable(set),
                         static_cast<std::int32_t>(rows), set.active_rows.data<std::int32_t>()});
    if (inverse.defined()) lookup(ctx, set, cells, inverse);
    return set;
  }
};

}  // namespace

const SetKernels& set_kernels() {
  static const Sets kernels;
  return kernels;
}

}  // namespace voxlace::cuda
