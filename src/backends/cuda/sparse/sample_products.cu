// A block takes one tile, and each of its threads one entry at a time. A team of adjacent lanes
// takes its members' dot products in turn, so that they read whole runs of a row together.

#include "backends/cuda/sparse/products.cuh"

namespace voxlace::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kLanes = 8;
/// Entries whose operands a lane loads before it uses the first.
constexpr int kInFlight = 4;

template <class T>
struct Sampling {
  PlannedRows pattern;
  Batched<T> x;
  Batched<T> y;
  Results<T> out;
  int k;
};

/// Takes each lane's shares of all its team's sums, and returns the total of its own.
template <class Sum>
__device__ Sum collect_shares(Sum (&shares)[kLanes]) {
#pragma unroll
  for (int half = kLanes / 2; half > 0; half /= 2) {
    const bool is_upper = (threadIdx.x & half) != 0;
#pragma unroll
    for (int i = 0; i < half; ++i) {
      const Sum kept = is_upper ? shares[half + i] : shares[i];
      const Sum given = is_upper ? shares[i] : shares[half + i];
      shares[i] = kept + from_lane(given, static_cast<int>(threadIdx.x) ^ half);
    }
  }
  return shares[0];
}

/// The dot product of those rows of x and y. The whole warp calls it.
template <class T, int Width>
__device__ Accumulator<T> dot_rows(const Sampling<T>& sampling, int x_row, int y_row) {
  using Sum = Accumulator<T>;
  const auto load = [&](const Batched<T>& array, int row, int column) {
    const void* address = row_address(array[blockIdx.y] + column, row, sampling.k * sizeof(T));
    return load_if(static_cast<const Pack<T, Width>*>(address), true, {});
  };
  Sum shares[kLanes]{};
#pragma unroll
  for (int first = 0; first < kLanes; first += kInFlight) {
    int x_rows[kInFlight];
    int y_rows[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      x_rows[i] = from_lane(x_row, first + i, kLanes);
      y_rows[i] = from_lane(y_row, first + i, kLanes);
    }
#pragma unroll 1
    for (int column = threadIdx.x % kLanes * Width; column < sampling.k; column += kLanes * Width) {
      Pack<T, Width> left[kInFlight];
      Pack<T, Width> right[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        left[i] = load(sampling.x, x_rows[i], column);
        right[i] = load(sampling.y, y_rows[i], column);
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
#pragma unroll
        for (int j = 0; j < Width; ++j)
          add_product(shares[first + i], Sum(left[i].at[j]), Sum(right[i].at[j]));
      }
    }
  }
  return collect_shares(shares);
}

template <class T, int Width>
__global__ void __launch_bounds__(kThreads, 6)
    sample(const __grid_constant__ Sampling<T> sampling) {
  await_earlier_kernels();
  const PlannedRows& pattern = sampling.pattern;
  const int active = pattern.indptr[pattern.rows];
  const int first_row = pattern.tile_rows[blockIdx.x];
  const int last_row = pattern.tile_rows[blockIdx.x + 1];
  const int end = pattern.entries_before(blockIdx.x + 1, last_row);
  for (int first = pattern.entries_before(blockIdx.x, first_row); first < end; first += kThreads) {
    const int entry = first + threadIdx.x;
    const bool is_active = entry < min(end, active);
    const int column = load_once(pattern.indices + entry, is_active, 0);
    const int row = is_active ? pattern.row_of(entry, first_row, last_row) : 0;
    const Accumulator<T> sum = dot_rows<T, Width>(sampling, row, column);
    if (entry < end)
      sampling.out.store(std::int64_t{blockIdx.y} * pattern.nnz + entry,
                         is_active ? sum : Accumulator<T>{});
  }
}

}  // namespace

void sample_products(const Context& ctx, const PlannedRows& pattern, const Array& x, const Array& y,
                     const Array& out) {
  visit_row_packs(x, y, [&]<class T, int Width>() {
    const dim3 blocks(pattern.tiles, static_cast<unsigned>(out.shape()[0]));
    launch<sample<T, Width>>(ctx, {blocks, kThreads},
                             Sampling<T>{pattern, Batched<T>(x), Batched<T>(y), Results<T>(out),
                                         static_cast<int>(x.shape()[2])});
  });
}

}  // namespace voxlace::cuda
