#include "backends/cuda/batch_norm.cuh"
#include "backends/cuda/executor.cuh"
#include "backends/cuda/kernels.h"
#include "backends/norm_training_kernels.h"
#include "backends/portable/arrays.h"
#include "backends/portable/cells.h"
#include "backends/portable/faults.h"
#include "backends/portable/normalization.h"
#include "backends/portable/pooling.h"
#include "backends/portable/rowwise.h"
#include "backends/portable/selection.h"
#include "backends/portable/vectors.h"

namespace voxlace::cuda {
namespace {

struct Rowwise final : portable::Rowwise<Executor> {
  void normalize(const Context& ctx, NormKind kind, const Array& feats, const Norm& norm,
                 const Array& active_rows, const Array& out) const override {
    if (norm.mean.defined() && norm.var.defined()) return apply_statistics(ctx, feats, norm, out);
    if (kind != NormKind::batch || norm.mean.defined() || norm.var.defined() || out.size() == 0)
      return portable::Rowwise<Executor>::normalize(ctx, kind, feats, norm, active_rows, out);
    const Norm own = portable::in_types_of(ctx, norm, feats.dtype());
    const Array factors = ctx.empty({feats.cols(), 4}, accumulator_of(feats.dtype()));
    norm_training_kernels().forward(
        ctx, feats, {own.weight, own.bias, norm.eps, false, active_rows}, {}, {out, factors});
  }
};

}  // namespace

const Backend& backend() {
  static const portable::Arrays<Executor> arrays;
  static const portable::Cells<Executor> cells;
  static const portable::FaultHandling<Executor> faults;
  static const portable::Vectors<Executor> vectors;
  static const portable::Pooling<Executor> pooling;
  static const portable::Normalization<Executor> normalization;
  static const portable::Selections<Executor> selection;
  static const Rowwise rowwise;
  static const Backend all{device_kernels(),
                           arrays,
                           cells,
                           faults,
                           set_kernels(),
                           relation_kernels(),
                           convolution_kernels(),
                           neighbor_kernels(),
                           tridiagonal_kernels(),
                           vectors,
                           tap_kernels(),
                           pooling,
                           normalization,
                           selection,
                           rowwise,
                           norm_training_kernels(),
                           sparse_kernels()};
  return all;
}

}  // namespace voxlace::cuda
