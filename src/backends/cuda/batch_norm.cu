#include "backends/cuda/batch_norm.cuh"

#include "backends/cuda/lanes.cuh"
#include "core/arithmetic.h"

namespace voxlace::cuda {
namespace {

/// A value for each channel, of the features' type or of their accumulator's.
template <class T>
struct PerChannel {
  const void* values;
  bool is_wide;

  explicit PerChannel(const Array& array)
      : values(array.address()), is_wide(array.dtype() != dtype_of<T>()) {}

  template <int Width>
  __device__ Pack<Accumulator<T>, Width> from(unsigned first, Accumulator<T> absent) const {
    const auto each = [](const auto& value_at) {
      Pack<Accumulator<T>, Width> pack;
#pragma unroll
      for (int i = 0; i < Width; ++i) pack.at[i] = value_at(i);
      return pack;
    };
    if (values == nullptr) return each([&](int) { return absent; });
    if (is_wide)
      return each([&](int i) { return static_cast<const Accumulator<T>*>(values)[first + i]; });
    return each([&](int i) { return static_cast<const T*>(values)[first + i]; });
  }
};

template <class T>
struct Statistics {
  const T* feats;
  T* out;
  std::int64_t rows;
  unsigned channels;
  PerChannel<T> weight;
  PerChannel<T> bias;
  PerChannel<T> mean;
  PerChannel<T> var;
  Accumulator<T> eps;
};

/// A thread keeps the factors of one pack of channels, and takes them down many rows.
template <class T, int Width>
__global__ void __launch_bounds__(kLaneThreads, kResidentBlocks)
    normalize_rows(const __grid_constant__ Statistics<T> job) {
  using Sum = Accumulator<T>;
  const unsigned first = (blockIdx.y * blockDim.x + threadIdx.x) * Width;
  await_earlier_kernels();
  if (first >= job.channels) return;
  const auto means = job.mean.template from<Width>(first, 0);
  const auto variances = job.var.template from<Width>(first, 1);
  const auto shifts = job.bias.template from<Width>(first, 0);
  auto scales = job.weight.template from<Width>(first, 1);
#pragma unroll
  for (int i = 0; i < Width; ++i) scales.at[i] *= rsqrt(variances.at[i] + job.eps);
  const std::int64_t step = gridDim.x * blockDim.y;
  for (std::int64_t top = blockIdx.x * blockDim.y + threadIdx.y; top < job.rows;
       top += kLoadsInFlight * step) {
    Pack<T, Width> values[kLoadsInFlight];
#pragma unroll
    for (int load = 0; load < kLoadsInFlight; ++load) {
      const std::int64_t row = min(top + load * step, job.rows - 1);
      values[load] =
          *reinterpret_cast<const Pack<T, Width>*>(job.feats + row * job.channels + first);
    }
#pragma unroll
    for (int load = 0; load < kLoadsInFlight; ++load) {
      const std::int64_t row = top + load * step;
#pragma unroll
      for (int i = 0; i < Width; ++i) {
        T& value = values[load].at[i];
        value = T((static_cast<Sum>(value) - means.at[i]) * scales.at[i] + shifts.at[i]);
      }
      if (row < job.rows)
        *reinterpret_cast<Pack<T, Width>*>(job.out + row * job.channels + first) = values[load];
    }
  }
}

}  // namespace

void apply_statistics(const Context& ctx, const Array& feats, const Norm& norm, const Array& out) {
  if (out.size() == 0) return;
  const auto readable = [&](const Array& values) {
    return values.dtype() == feats.dtype() ? values
                                           : packed(ctx, values, accumulator_of(feats.dtype()));
  };
  const Norm given{readable(norm.weight), readable(norm.bias), readable(norm.mean),
                   readable(norm.var), norm.eps};
  visit_packs(feats, {&out}, [&]<class T, int Width>() {
    const std::int64_t packs = feats.cols() / Width;
    const dim3 threads = block_across(packs);
    const unsigned down =
        std::min<std::int64_t>(ceil_div(feats.rows(), threads.y * kLoadsInFlight),
                               kResidentBlocks * gpu_info(ctx.device()).multiprocessors);
    launch<normalize_rows<T, Width>>(
        ctx, {dim3(down, blocks_for(packs, threads.x)), threads},
        Statistics<T>{feats.data<T>(), out.data<T>(), feats.rows(),
                      static_cast<unsigned>(feats.cols()), PerChannel<T>(given.weight),
                      PerChannel<T>(given.bias), PerChannel<T>(given.mean),
                      PerChannel<T>(given.var), static_cast<Accumulator<T>>(norm.eps)});
  });
}

}  // namespace voxlace::cuda
