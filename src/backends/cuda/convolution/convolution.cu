#include "backends/cuda/convolution/layer.cuh"
#include "backends/cuda/for_each.cuh"
#include "backends/cuda/kernels.h"
#include "backends/portable/given_statistics.h"

namespace voxlace::cuda {
namespace {

bool has_whole_chunks(const Array& rows) {
  return !rows.defined() ||
         (reinterpret_cast<std::uintptr_t>(rows.address()) | rows.cols() * size_of(rows.dtype())) %
                 16 ==
             0;
}

template <class T, class Source>
struct Packing {
  const Source* weight;
  std::int64_t tap_step;
  std::int64_t in_step;
  std::int64_t out_step;
  int in_channels;
  int out_channels;
  WeightFormat format;
  T* packed;
  portable::PerChannel<T> bias;
  portable::GivenStatistics<T> norm;
  Accumulator<T>* packed_bias;
};

/// A thread writes one chunk, and a row of blocks one tap.
template <class T, class Source>
__global__ void __launch_bounds__(kLoopThreads)
    pack_weights(const __grid_constant__ Packing<T, Source> job) {
  const unsigned thread = blockIdx.x * kLoopThreads + threadIdx.x;
  const int2 first = job.format.channels_at(thread * kChunk<T>);
  const Source* tap = job.weight + blockIdx.y * job.tap_step;
  await_earlier_kernels();
  if (std::int64_t{thread} * kChunk<T> >= job.format.tap_size()) return;
  Accumulator<T> values[kChunk<T>];
#pragma unroll
  for (int i = 0; i < kChunk<T>; ++i) {
    const int in = first.x + (sizeof(T) == 2 ? i : 0);
    const int out = first.y + (sizeof(T) == 2 ? 0 : i);
    // Loads are not conditional, or each would wait for the one before.
    values[i] = tap[min(in, job.in_channels - 1) * job.in_step +
                    min(out, job.out_channels - 1) * job.out_step];
    if (in >= job.in_channels || out >= job.out_channels) values[i] = 0;
  }
  if (job.norm.defined()) {
#pragma unroll
    for (int i = 0; i < kChunk<T>; ++i) {
      const int out = first.y + (sizeof(T) == 2 ? 0 : i);
      if (out < job.out_channels) values[i] *= job.norm.at(out).scale;
    }
  }
  if (job.packed_bias != nullptr && blockIdx.y == 0 && thread < job.format.columns) {
    Accumulator<T> bias = 0;
    if (thread < job.out_channels) {
      bias = job.bias.get(thread);
      if (job.norm.defined()) bias = job.norm.at(thread).normed(bias);
    }
    job.packed_bias[thread] = bias;
  }
  reinterpret_cast<Pack<T, kChunk<T>>*>(job.packed + blockIdx.y * job.format.tap_size())[thread] =
      rounded_pack<T>(values);
}

template <class T>
struct PadRows {
  const T* source;
  int channels;
  int chunks;
  Pack<T, kChunk<T>>* target;

  __device__ void operator()(std::int64_t i) const {
    const std::int64_t row = i / chunks;
    const int first = static_cast<int>(i - row * chunks) * kChunk<T>;
    Pack<T, kChunk<T>> chunk{};
#pragma unroll
    for (int j = 0; j < kChunk<T>; ++j) {
      if (first + j < channels) chunk.at[j] = source[row * channels + first + j];
    }
    target[i] = chunk;
  }
};

template <class T>
void run_layer(const Context& ctx, const Layer<T>& layer) {
  if constexpr (sizeof(T) > 2) {
    fma_forward(ctx, layer);
  } else if (layer.format.engine == Engine::warpgroup) {
    warpgroup_forward(ctx, layer);
  } else {
    warp_forward(ctx, layer);
  }
}

struct Convolution final : ConvolutionKernels {
  void pack(const Context& ctx, const Array& weight, const Array& bias, const Norm& norm,
            PackedWeight& out) const override {
    const Norm readable = portable::in_types_of(ctx, norm, out.dtype);
    const WeightFormat format(ctx.device(), out);
    out.values = ctx.empty({out.taps, format.tap_size()}, out.dtype);
    if (bias.defined() || norm.var.defined())
      out.bias = ctx.empty({format.columns}, accumulator_of(out.dtype));
    visit_float(out.dtype, [&]<class T>() {
      visit_among<T, Accumulator<T>>(weight.dtype(), [&]<class Source>() {
        const Shape& steps = weight.strides();
        launch<pack_weights<T, Source>>(
            ctx,
            {dim3(blocks_for(format.tap_size() / kChunk<T>, kLoopThreads), out.taps), kLoopThreads},
            Packing<T, Source>{
                weight.data<Source>(), steps[0], steps[1], steps[2],
                static_cast<int>(out.in_channels), static_cast<int>(out.out_channels), format,
                out.values.data<T>(), portable::PerChannel<T>(bias),
                portable::GivenStatistics<T>(readable), out.bias.data<Accumulator<T>>()});
      });
    });
  }

  void forward(const Context& ctx, const KernelRelation& relation, const Array& feats,
               const PackedWeight& weight, const Epilogue& epilogue,
               const Array& out) const override {
    const Array inputs = in_whole_chunks(ctx, feats);
    const Array residual = in_whole_chunks(ctx, epilogue.residual);
    visit_float(weight.dtype, [&]<class T>() {
      const Array wide =
          has_whole_chunks(out)
              ? out
              : ctx.empty({out.rows(), round_up(out.cols(), kChunk<T>)}, out.dtype());
      run_layer(ctx,
                Layer<T>{tiles_of(ctx, relation), inputs.data<T>(), weight.values.data<T>(),
                         weight.bias.data<Accumulator<T>>(), residual.data<T>(), wide.data<T>(),
                         WeightFormat(ctx.device(), weight), static_cast<int>(inputs.cols()),
                         static_cast<int>(wide.cols()), epilogue.relu});
      if (!has_whole_chunks(out)) copy_into(ctx, wide.slice(1, 0, out.cols()), out);
    });
  }

  void weight_grad(const Context& ctx, const KernelRelation& relation, const Array& feats,
                   const Array& grad, const Array& out) const override {
    cuda::weight_grad(ctx, relation, feats, grad, out);
  }
};

}  // namespace

Array in_whole_chunks(const Context& ctx, const Array& feats) {
  if (has_whole_chunks(feats)) return feats;
  Array padded;
  visit_float(feats.dtype(), [&]<class T>() {
    const std::int64_t chunks = ceil_div(feats.cols(), kChunk<T>);
    padded = ctx.empty({feats.rows(), chunks * kChunk<T>}, feats.dtype());
    for_each(ctx, feats.rows() * chunks,
             PadRows<T>{feats.data<T>(), static_cast<int>(feats.cols()), static_cast<int>(chunks),
                        static_cast<Pack<T, kChunk<T>>*>(padded.address())});
  });
  return padded;
}

const ConvolutionKernels& convolution_kernels() {
  static const Convolution kernels;
  return kernels;
}

}  // namespace voxlace::cuda
