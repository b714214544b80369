#include "backends/portable/tridiagonal.h"

#include <vector>

#include "backends/reference/kernels.h"

namespace voxlace::reference {
namespace {

struct Solver final : TridiagonalKernels {
  void solve(const Context& /*ctx*/, const TridiagonalSystems& systems, const Array& b,
             const Array& x, const Array& singular) const override {
    visit_among<float, double>(x.dtype(), [&]<class T>() {
      const portable::TridiagonalBatch<T> batch(systems, b, x, singular);
      std::vector<portable::EliminatedRow<double>> scratch(batch.first.m);
      for (std::int64_t system = 0; system < batch.count; ++system) {
        for (std::int64_t column = 0; column < batch.columns; ++column)
          portable::solve_column(batch, system, column, scratch.data());
      }
    });
  }
};

}  // namespace

const TridiagonalKernels& tridiagonal_kernels() {
  static const Solver kernels;
  return kernels;
}

}  // namespace voxlace::reference
