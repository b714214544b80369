// A team of adjacent lanes sums one row, each lane some columns of it, and adjacent teams take
// adjacent rows, which tend to read the same rows of x. Of a long row the team takes only the part
// before the first segment: an earlier launch has summed the segments, a team each.

#include "backends/cuda/sparse/products.cuh"

namespace voxlace::cuda {
namespace {

constexpr int kSegmentThreads = 256;
constexpr int kMostThreads = 1024;

template <class T>
struct Product {
  PlannedRows pattern;
  Batched<T> values;
  Batched<T> x;
  Results<T> out;
  /// (B, segments, k). Of the segments of one row in one block, the first holds the sum of all.
  Accumulator<T>* segment_sums;
  int k;
};

/// One lane's columns of a row of the result: `Packs` runs of `Width`, in a team of `Lanes`.
template <class T, int Width, int Lanes, int Packs>
struct RowSums {
  using Element = T;
  using Sum = Accumulator<T>;
  using Sums = Pack<Sum, Width>;
  static constexpr int kLanes = Lanes;
  static constexpr int kPacks = Packs;
  /// Those of a block; the grid's y axis has the rest.
  static constexpr int kColumns = Lanes * Packs * Width;
  /// Entries whose rows of x a lane loads before it uses the first.
  static constexpr int kInFlight = 4;

  const Product<T>& product;
  int lane = threadIdx.x % Lanes;
  Sums packs[Packs]{};

  __device__ int column(int pack) const {
    return blockIdx.y * kColumns + (pack * Lanes + lane) * Width;
  }
  __device__ bool has(int pack) const { return column(pack) < product.k; }

  /// The whole warp calls this, each team with its own entries.
  __device__ void add_entries(int begin, int count) {
    const std::int32_t* indices = product.pattern.indices + begin + lane;
    const T* values = product.values[blockIdx.z] + begin + lane;
    const T* x = product.x[blockIdx.z] + column(0);
    const int longest = __reduce_max_sync(kAllLanes, count);
    const int shortest = __reduce_min_sync(kAllLanes, has(Packs - 1) ? count : 0);

    int next_row = load_if(indices, lane < count, -1);
    T next_factor = load_if(values, lane < count, T{});
    for (int done = 0; done < longest; done += Lanes) {
      const int row = next_row;
      const Sum factor(next_factor);
      next_row = load_if(indices += Lanes, done + Lanes + lane < count, -1);
      next_factor = load_if(values += Lanes, done + Lanes + lane < count, T{});
#pragma unroll
      for (int first = 0; first < Lanes; first += kInFlight) {
        if (done + first + kInFlight <= shortest) {
          add_batch<true>(x, row, factor, first);
        } else if (done + first < longest) {
          add_batch<false>(x, row, factor, first);
        }
      }
    }
  }

  /// Adds the entries of the team's lanes from `first` on. Checking for absent ones costs as much
  /// as multiplying, so a batch that is whole in all of the warp has code of its own.
  template <bool IsWhole>
  __device__ void add_batch(const T* x, int own_row, Sum own_factor, int first) {
    Pack<T, Width> operands[kInFlight][Packs];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int row = from_lane(own_row, first + i, Lanes);
      const auto* source =
          static_cast<const Pack<T, Width>*>(row_address(x, row, product.k * sizeof(T)));
#pragma unroll
      for (int pack = 0; pack < Packs; ++pack)
        operands[i][pack] = load_if(source + pack * Lanes, IsWhole || (row >= 0 && has(pack)), {});
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const Sum factor = from_lane(own_factor, first + i, Lanes);
#pragma unroll
      for (int j = 0; j < Packs * Width; ++j)
        add_product(packs[j / Width].at[j % Width], factor,
                    Sum(operands[i][j / Width].at[j % Width]));
    }
  }

  __device__ void add(int pack, const Sums& sums) {
#pragma unroll
    for (int j = 0; j < Width; ++j) packs[pack].at[j] += sums.at[j];
  }

  __device__ Sums& of_segment(int segment, int pack) const {
    const std::int64_t row = std::int64_t{blockIdx.z} * product.pattern.segments + segment;
    return *reinterpret_cast<Sums*>(product.segment_sums + row * product.k + column(pack));
  }
};

template <class Row>
__global__ void __launch_bounds__(kSegmentThreads, kMostThreads / kSegmentThreads)
    sum_segments(const __grid_constant__ Product<typename Row::Element> product) {
  __shared__ typename Row::Sums shared[Row::kPacks][kSegmentThreads];
  __shared__ int rows[kSegmentThreads];
  await_earlier_kernels();
  const PlannedRows& pattern = product.pattern;
  const int segment = (blockIdx.x * kSegmentThreads + threadIdx.x) / Row::kLanes;
  const int row = load_if(pattern.segment_rows + segment, segment < pattern.segments, -1);
  if (__syncthreads_or(row >= 0) == 0) return;
  const int end = load_if(pattern.indptr + row + 1, row >= 0, 0);
  const int begin = row >= 0 ? segment * pattern.segment_size : 0;

  Row sums{product};
  sums.add_entries(begin, min(end - begin, pattern.segment_size));

  rows[threadIdx.x] = row;
#pragma unroll
  for (int pack = 0; pack < Row::kPacks; ++pack) shared[pack][threadIdx.x] = sums.packs[pack];
  __syncthreads();
  if (row < 0 || (threadIdx.x >= Row::kLanes && rows[threadIdx.x - Row::kLanes] == row)) return;
  for (int other = threadIdx.x + Row::kLanes; other < kSegmentThreads && rows[other] == row;
       other += Row::kLanes) {
#pragma unroll
    for (int pack = 0; pack < Row::kPacks; ++pack) sums.add(pack, shared[pack][other]);
  }
#pragma unroll
  for (int pack = 0; pack < Row::kPacks; ++pack) {
    if (sums.has(pack)) sums.of_segment(segment, pack) = sums.packs[pack];
  }
}

template <class Row>
__global__ void __launch_bounds__(kMostThreads, 1)
    sum_rows(const __grid_constant__ Product<typename Row::Element> product) {
  await_earlier_kernels();
  const PlannedRows& pattern = product.pattern;
  const unsigned row = blockIdx.x * (blockDim.x / Row::kLanes) + threadIdx.x / Row::kLanes;
  const bool is_real = row < pattern.rows;
  const int begin = load_if(pattern.indptr + row, is_real, 0);
  const int end = load_if(pattern.indptr + row + 1, is_real, 0);
  const bool is_long = end - begin > pattern.segment_size;
  int segment = is_long ? (begin + pattern.segment_size - 1) / pattern.segment_size : 0;

  Row sums{product};
  sums.add_entries(begin, (is_long ? segment * pattern.segment_size : end) - begin);
  if (is_long) {
    constexpr int kLastInBlock = kSegmentThreads / Row::kLanes - 1;
    for (const int last = (end - 1) / pattern.segment_size; segment <= last;
         segment = (segment | kLastInBlock) + 1) {
#pragma unroll
      for (int pack = 0; pack < Row::kPacks; ++pack) {
        if (sums.has(pack)) sums.add(pack, sums.of_segment(segment, pack));
      }
    }
  }
  const std::int64_t first = (std::int64_t{blockIdx.z} * pattern.rows + row) * product.k;
#pragma unroll
  for (int pack = 0; pack < Row::kPacks; ++pack) {
    if (is_real && sums.has(pack)) product.out.store(first + sums.column(pack), sums.packs[pack]);
  }
}

template <class Row>
void multiply(const Context& ctx, const PlannedRows& pattern, const Array& values, const Array& x,
              const Array& out) {
  using T = typename Row::Element;
  const auto k = static_cast<int>(x.shape()[2]);
  const auto items = static_cast<unsigned>(out.shape()[0]);
  const auto grid_over = [&](int teams, unsigned threads) {
    return Grid{{blocks_for(teams, threads / Row::kLanes), blocks_for(k, Row::kColumns), items},
                threads};
  };
  const Array sums = ctx.empty({items, pattern.segments, k}, accumulator_of(x.dtype()));
  const Product<T> product{pattern,         Batched<T>(values),          Batched<T>(x),
                           Results<T>(out), sums.data<Accumulator<T>>(), k};
  launch<sum_segments<Row>>(ctx, grid_over(pattern.segments, kSegmentThreads), product);
  // In a matrix this full, the rows of a large block share most of what they read.
  const bool is_full = 64.0 * pattern.nnz > static_cast<double>(pattern.rows) * x.shape()[1];
  launch<sum_rows<Row>>(ctx, grid_over(pattern.rows, is_full ? kMostThreads : 128), product);
}

}  // namespace

void multiply_matrices(const Context& ctx, const PlannedRows& pattern, const Array& values,
                       const Array& x, const Array& out) {
  visit_row_packs(x, out, [&]<class T, int Width>() {
    const auto with = [&]<int Lanes, int Packs>() {
      multiply<RowSums<T, Width, Lanes, Packs>>(ctx, pattern, values, x, out);
    };
    const std::int64_t packs = x.shape()[2] / Width;
    if (packs <= 4) {
      with.template operator()<4, 1>();
    } else {
      with.template operator()<8, 2>();
    }
  });
}

}  // namespace voxlace::cuda
