#include "backends/cuda/for_each.cuh"
#include "backends/cuda/kernels.h"
#include "backends/cuda/sparse/partitioned_solve.cuh"
#include "backends/portable/tridiagonal.h"

namespace voxlace::cuda {
namespace {

/// A thread for each column of each system.
template <class T>
struct SolveSerially {
  portable::TridiagonalBatch<T> batch;
  /// (m, threads), so that a warp's accesses are adjacent.
  portable::EliminatedRow<T>* scratch;
  /// Null, or which columns are still to be solved.
  const std::int32_t* is_left;

  __device__ void operator()(std::int64_t i) const {
    if (is_left != nullptr && is_left[i] == 0) return;
    portable::solve_column(batch, i / batch.columns, i % batch.columns, scratch + i,
                           batch.count * batch.columns);
  }
};

/// A thread is as quick as any number for so few rows.
constexpr std::int64_t kMostSerialRows = 8;
constexpr std::int64_t kMostParts = std::int64_t{1} << 30;

/// Whether a system is singular is always decided in LAPACK's order of elimination.
struct Solver final : TridiagonalKernels {
  void solve(const Context& ctx, const TridiagonalSystems& systems, const Array& b, const Array& x,
             const Array& singular) const override {
    const bool is_parallel =
        x.cols() > kMostSerialRows && std::max(x.cols(), x.size() / x.cols()) < kMostParts;
    const Array left = is_parallel ? solve_in_parts(ctx, systems, b, x) : Array();
    visit_among<float, double>(x.dtype(), [&]<class T>() {
      using Row = portable::EliminatedRow<T>;
      const portable::TridiagonalBatch<T> batch(systems, b, x, singular);
      const Array scratch = ctx.empty({x.size(), sizeof(Row)}, DType::uint8);
      for_each(
          ctx, batch.count * batch.columns,
          SolveSerially<T>{batch, static_cast<Row*>(scratch.address()), left.data<std::int32_t>()});
    });
  }
};

}  // namespace

const TridiagonalKernels& tridiagonal_kernels() {
  static const Solver kernels;
  return kernels;
}

}  // namespace voxlace::cuda
