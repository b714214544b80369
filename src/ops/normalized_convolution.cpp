#include "voxlace/normalized_convolution.h"

#include <limits>

#include "ops/over_relations.h"

namespace voxlace {
namespace {

SparseTensor apply(const Context& ctx, const KernelRelation& relation, const SparseTensor& x,
                   const Array& weight, const Array& bias, double eps) {
  return {relation.output(), normalized_convolve(ctx, relation, x.feats(), weight, bias, eps),
          x.coord_manager()};
}

}  // namespace

Array normalized_convolve(const Context& ctx, const KernelRelation& relation, const Array& feats,
                          const Array& weight, const Array& bias, double eps) {
  const Checks check(ctx, "normalized_convolve");
  check.floats("feats", feats);
  const DType type = accumulator_of(feats.dtype());
  const double least = type == DType::float64 ? std::numeric_limits<double>::min()
                                              : std::numeric_limits<float>::min();
  check.that(eps >= least, "eps must be positive in ", type, ", but is ", eps);
  const Array taps = checked_weight(ctx, check, weight, bias, feats.dtype());
  Array out = convolve(ctx, relation, feats, weight);

  // Every input channel holds the same one, so their squared weights are added up first.
  const NormalizationKernels& kernels = backend_of(ctx).normalization;
  const Array ones = ctx.empty({relation.n_in(), 1}, type);
  const Array squares = ctx.empty({relation.n_kernels(), 1, out.cols()}, type);
  kernels.fill_ones(ctx, ones);
  kernels.sum_squares(ctx, packed(ctx, taps, type), squares);
  kernels.normalize(ctx, relation.output().coords(), convolve(ctx, relation, ones, squares), eps,
                    packed(ctx, bias, type), out);
  return out;
}

SparseTensor normalized_subm_conv(const Context& ctx, const SparseTensor& x, const Array& weight,
                                  const Array& bias, const KernelSpec& spec, double eps) {
  return apply(ctx, x.coord_manager().submanifold_kernel_relation(ctx, x.coord_key(), spec), x,
               weight, bias, eps);
}

SparseTensor normalized_conv_transpose(const Context& ctx, const SparseTensor& x,
                                       const Array& weight, const Array& bias,
                                       const KernelSpec& spec,
                                       const std::optional<CoordinateSet>& coordinates,
                                       double eps) {
  return apply(ctx, relation_to_finer(ctx, x, spec, coordinates), x, weight, bias, eps);
}

SparseTensor normalized_generative_conv_transpose(const Context& ctx, const SparseTensor& x,
                                                  const Array& weight, const Array& bias,
                                                  const KernelSpec& spec, double eps) {
  return apply(ctx, x.coord_manager().generative_relation(ctx, x.coord_key(), spec), x, weight,
               bias, eps);
}

}  // namespace voxlace
