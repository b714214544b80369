#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/cuda/ptx.cuh"
#include "backends/cuda/runtime.cuh"
#include "backends/cuda/sparse/kernels.h"
#include "backends/portable/sparse/entries.h"
#include "core/arithmetic.h"

// Operations that summarise a row and then write each of its entries. A few lanes take a short row.
// A long one is cut at the multiples of `kPiece`, and a warp summarises each piece; in a second
// launch it merges the row's summaries in a fixed order and writes the piece.

namespace voxlace::cuda {
namespace {

constexpr int kThreads = 256;
constexpr std::int64_t kPiece = 512;

template <class Real>
struct Total {
  Real sum = 0;

  __device__ static Total of(Real value) { return {value}; }
  __device__ Total merged(Total other) const { return {sum + other.sum}; }
  __device__ Total of_lane(int flip) const { return {__shfl_xor_sync(kAllLanes, sum, flip)}; }
  __device__ Real result(Real /*value*/) const { return sum; }
};

/// The sum of exp(value - greatest).
template <class Real>
struct Softmax {
  Real greatest = -INFINITY;
  Real sum = 0;

  __device__ static Softmax of(Real value) {
    return {value, isfinite(value) || value < 0 ? 1 : Real{NAN}};
  }
  __device__ Softmax merged(Softmax other) const {
    const Softmax high = greatest >= other.greatest ? *this : other;
    const Softmax low = greatest >= other.greatest ? other : *this;
    // Two infinities have no difference.
    const Real scale = low.greatest == high.greatest ? 1 : exp(low.greatest - high.greatest);
    return {high.greatest, high.sum + low.sum * scale};
  }
  __device__ Softmax of_lane(int flip) const {
    return {__shfl_xor_sync(kAllLanes, greatest, flip), __shfl_xor_sync(kAllLanes, sum, flip)};
  }
  __device__ Real result(Real value) const { return exp(value - greatest) / sum; }
};

/// Merges the summaries of each run of `lanes` lanes. The whole warp calls this.
template <class Summary>
__device__ Summary across(int lanes, Summary summary) {
  for (int flip = 1; flip < lanes; flip *= 2) summary = summary.merged(summary.of_lane(flip));
  return summary;
}

/// Entries of one item, which `lanes` lanes take in turn. It is empty for lanes with no work.
struct Span {
  std::int64_t item = 0;
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

template <class Real, class Summary>
struct RowJob {
  portable::IndexView indptr;
  std::int64_t rows;
  std::int64_t nnz;
  std::int64_t items;
  std::int64_t pieces;
  /// For each short row.
  int lanes;
  const Real* values;
  Real* out;
  /// (items, pieces)
  Summary* summaries;

  __device__ Span short_row(std::int64_t i) const {
    if (i >= items * rows) return {};
    const Span row{i / rows, indptr[i % rows], indptr[i % rows + 1]};
    return row.end - row.begin > kPiece ? Span{} : row;
  }

  /// The row at which piece `i` starts, if it is long.
  __device__ Span long_row(std::int64_t i) const {
    if (i >= items * pieces) return {};
    const std::int64_t at = portable::row_of(indptr, rows, i % pieces * kPiece);
    if (at == rows) return {};
    const Span row{i / pieces, indptr[at], indptr[at + 1]};
    return row.end - row.begin > kPiece ? row : Span{};
  }

  /// A row's first piece also has the entries before its cut.
  __device__ Span piece_of(Span row, std::int64_t i) const {
    const std::int64_t cut = i % pieces * kPiece;
    return {row.item, cut - row.begin < kPiece ? row.begin : cut,
            cut + kPiece < row.end ? cut + kPiece : row.end};
  }

  __device__ Summary summarise(Span span, int team) const {
    Summary summary;
    for (std::int64_t at = span.begin + threadIdx.x % team; at < span.end; at += team)
      summary = summary.merged(Summary::of(values[span.item * nnz + at]));
    return across(team, summary);
  }

  __device__ void write(Span span, int team, Summary summary) const {
    for (std::int64_t at = span.begin + threadIdx.x % team; at < span.end; at += team)
      out[span.item * nnz + at] = summary.result(values[span.item * nnz + at]);
  }
};

__device__ std::int64_t team_index(int lanes) {
  return (std::int64_t{blockIdx.x} * kThreads + threadIdx.x) / lanes;
}

template <class Job>
__global__ void __launch_bounds__(kThreads) finish_short_rows(const __grid_constant__ Job job) {
  await_earlier_kernels();
  const Span row = job.short_row(team_index(job.lanes));
  job.write(row, job.lanes, job.summarise(row, job.lanes));
}

template <class Job>
__global__ void __launch_bounds__(kThreads) summarise_pieces(const __grid_constant__ Job job) {
  await_earlier_kernels();
  const std::int64_t piece = team_index(kWarp);
  const Span row = job.long_row(piece);
  if (row.begin == row.end) return;
  const auto summary = job.summarise(job.piece_of(row, piece), kWarp);
  if (threadIdx.x % kWarp == 0) job.summaries[piece] = summary;
}

template <class Job>
__global__ void __launch_bounds__(kThreads) finish_pieces(const __grid_constant__ Job job) {
  await_earlier_kernels();
  const std::int64_t piece = team_index(kWarp);
  const Span row = job.long_row(piece);
  if (row.begin == row.end) return;
  std::remove_pointer_t<decltype(job.summaries)> summary;
  for (std::int64_t i = ceil_div(row.begin, kPiece) + threadIdx.x % kWarp; i * kPiece < row.end;
       i += kWarp) {
    summary = summary.merged(job.summaries[row.item * job.pieces + i]);
  }
  job.write(job.piece_of(row, piece), kWarp, across(kWarp, summary));
}

template <template <class> class Summary>
void over_rows(const Context& ctx, const Array& indptr, const Array& values, const Array& out) {
  const std::int64_t rows = indptr.size() - 1;
  if (rows == 0) return;
  const std::int64_t items = values.rows();
  const std::int64_t pieces = ceil_div(values.cols(), kPiece);
  const auto half_a_row = static_cast<std::uint64_t>(values.cols() / rows / 2);
  const int lanes =
      static_cast<int>(std::clamp<std::uint64_t>(std::bit_ceil(half_a_row), 4, kWarp));
  visit_among<float, double>(values.dtype(), [&]<class Real>() {
    using Job = RowJob<Real, Summary<Real>>;
    const Array summaries = ctx.empty({items, pieces, sizeof(Summary<Real>)}, DType::uint8);
    const Job job{portable::IndexView(indptr),
                  rows,
                  values.cols(),
                  items,
                  pieces,
                  lanes,
                  values.data<Real>(),
                  out.data<Real>(),
                  static_cast<Summary<Real>*>(summaries.address())};
    launch<finish_short_rows<Job>>(ctx, {blocks_for(items * rows * lanes, kThreads), kThreads},
                                   job);
    if (pieces == 1) return;
    const Grid grid{blocks_for(items * pieces * kWarp, kThreads), kThreads};
    launch<summarise_pieces<Job>>(ctx, grid, job);
    launch<finish_pieces<Job>>(ctx, grid, job);
  });
}

struct SparseRows final : SparseRowKernels {
  void softmax(const Context& ctx, const Array& indptr, const Array& values,
               const Array& out) const override {
    over_rows<Softmax>(ctx, indptr, values, out);
  }

  void totals(const Context& ctx, const Array& indptr, const Array& values,
              const Array& out) const override {
    over_rows<Total>(ctx, indptr, values, out);
  }
};

}  // namespace

const SparseRowKernels& sparse_row_kernels() {
  static const SparseRows kernels;
  return kernels;
}

}  // namespace voxlace::cuda
