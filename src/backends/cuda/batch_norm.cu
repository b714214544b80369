#include "backends/cuda/batch_norm.cuh"

#include "backends/cuda/sweeps.cuh"

namespace voxlace::cuda {
namespace {

template <class T>
struct ApplyStatistics {
  using Sum = Accumulator<T>;
  using Values = portable::PerChannel<T>;
  static constexpr bool kReadsGrad = false;

  Values weight;
  Values bias;
  Values mean;
  Values var;
  Sum eps;

  __device__ portable::Factors<Sum> at(std::int64_t channel) const {
    const Sum inverse = rsqrt(var.get(channel) + eps);
    return {mean.get(channel), weight.get(channel, 1) * inverse, bias.get(channel), inverse};
  }

  __device__ Sum operator()(const portable::Factors<Sum>& known, Sum value, Sum /*grad*/) const {
    return known.normed(value);
  }
};

}  // namespace

void apply_statistics(const Context& ctx, const Array& feats, const Norm& norm, const Array& out) {
  if (out.size() == 0) return;
  const auto readable = [&](const Array& values) {
    return values.dtype() == feats.dtype() ? values
                                           : packed(ctx, values, accumulator_of(feats.dtype()));
  };
  const Norm given{readable(norm.weight), readable(norm.bias), readable(norm.mean),
                   readable(norm.var), norm.eps};
  visit_float(feats.dtype(), [&]<class T>() {
    using Values = portable::PerChannel<T>;
    const portable::SweptRows<T> rows{
        feats.data<T>(), nullptr, out.data<T>(), {nullptr, feats.rows()}, feats.cols()};
    Sweeps::map(ctx, rows,
                ApplyStatistics<T>{Values(given.weight), Values(given.bias), Values(given.mean),
                                   Values(given.var), static_cast<Accumulator<T>>(norm.eps)});
  });
}

const NormTrainingKernels& norm_training_kernels() {
  static const portable::NormTrainer<Sweeps> kernels;
  return kernels;
}

}  // namespace voxlace::cuda
