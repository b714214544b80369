#include "backends/cuda/for_each.cuh"
#include "backends/cuda/kernels.h"
#include "backends/portable/tridiagonal.h"

namespace voxlace::cuda {
namespace {

/// A thread for each column of each system.
template <class T>
struct SolveSerially {
  portable::TridiagonalBatch<T> batch;
  /// (m, threads), so that a warp's accesses are adjacent.
  portable::EliminatedRow<T>* scratch;

  __device__ void operator()(std::int64_t i) const {
    portable::solve_column(batch, i / batch.columns, i % batch.columns, scratch + i,
                           batch.count * batch.columns);
  }
};

struct Solver final : TridiagonalKernels {
  void solve(const Context& ctx, const TridiagonalSystems& systems, const Array& b, const Array& x,
             const Array& singular) const override {
    visit_among<float, double>(x.dtype(), [&]<class T>() {
      using Row = portable::EliminatedRow<T>;
      const portable::TridiagonalBatch<T> batch(systems, b, x, singular);
      const Array scratch = ctx.empty({x.size(), sizeof(Row)}, DType::uint8);
      for_each(ctx, batch.count * batch.columns,
               SolveSerially<T>{batch, static_cast<Row*>(scratch.address())});
    });
  }
};

}  // namespace

const TridiagonalKernels& tridiagonal_kernels() {
  static const Solver kernels;
  return kernels;
}

}  // namespace voxlace::cuda
