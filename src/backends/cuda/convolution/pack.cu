#include "backends/cuda/convolution/weight_format.cuh"
#include "backends/portable/given_statistics.h"

namespace voxlace::cuda {
namespace {

constexpr int kBlockColumns = 32;
constexpr int kBlockChunks = 8;

template <class T, class Source>
struct Packing {
  const Source* weight;
  std::int64_t tap_step;
  std::int64_t in_step;
  std::int64_t out_step;
  int in_channels;
  int out_channels;
  /// The input channels are adjacent, in whole and aligned chunks.
  bool has_chunks;
  WeightFormat format;
  Pack<T, kChunk<T>>* packed;
  portable::PerChannel<T> bias;
  portable::GivenStatistics<T> norm;
  Accumulator<T>* packed_bias;
};

/// A thread writes one chunk of one column. A warp reads along whichever axis is the denser.
template <class T, class Source>
__global__ void __launch_bounds__(kBlockColumns* kBlockChunks)
    pack_chunks(const __grid_constant__ Packing<T, Source> job) {
  const WeightFormat& format = job.format;
  const bool by_input = job.in_step == 1;
  const int column =
      blockIdx.x * kBlockColumns +
      (by_input ? threadIdx.x / kWarp % 4 * 8 + threadIdx.x % 8 : threadIdx.x % kWarp);
  const int chunk =
      blockIdx.y * kBlockChunks +
      (by_input ? threadIdx.x / (4 * kWarp) * 4 + threadIdx.x / 8 % 4 : threadIdx.x / kWarp);
  const int first = chunk * kChunk<T>;
  const int out = format.channel_of(column);
  const bool is_real = out < job.out_channels;
  const Source* source =
      job.weight + blockIdx.z * job.tap_step + min(out, job.out_channels - 1) * job.out_step;
  await_earlier_kernels();
  if (column >= format.columns || chunk >= 2 * format.slices) return;

  // Loads are not conditional, or each would wait for the one before.
  Pack<Source, kChunk<T>> read;
  if (job.has_chunks) {
    read =
        *reinterpret_cast<const decltype(read)*>(source + min(first, job.in_channels - kChunk<T>));
  } else {
#pragma unroll
    for (int i = 0; i < kChunk<T>; ++i)
      read.at[i] = source[min(first + i, job.in_channels - 1) * job.in_step];
  }
  const Accumulator<T> scale = job.norm.defined() && is_real ? job.norm.at(out).scale : 1;
  Accumulator<T> values[kChunk<T>];
#pragma unroll
  for (int i = 0; i < kChunk<T>; ++i) {
    const Accumulator<T> value = read.at[i];
    values[i] = is_real && first + i < job.in_channels ? value * scale : 0;
  }
  if (job.packed_bias != nullptr && blockIdx.z == 0 && chunk == 0) {
    const Accumulator<T> bias = is_real ? job.bias.get(out) : 0;
    job.packed_bias[out] = is_real && job.norm.defined() ? job.norm.at(out).normed(bias) : bias;
  }
  if constexpr (std::is_same_v<T, float>) {
    if (format.planes == 2) {
      Pack<float, 4> low;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float2 planes = WeightFormat::planes_of(values[i]);
        values[i] = planes.x;
        low.at[i] = planes.y;
      }
      job.packed[format.place_of(blockIdx.z, chunk, column, 1)] = low;
    }
  }
  job.packed[format.place_of(blockIdx.z, chunk, column, 0)] = rounded_pack<T>(values);
}

}  // namespace

void pack_weights(const Context& ctx, const Array& weight, const Array& bias, const Norm& norm,
                  PackedWeight& out) {
  const Norm readable = portable::in_types_of(ctx, norm, out.dtype);
  const WeightFormat format(ctx.device(), out);
  // The bias follows the weights in one allocation, since each costs the host as much as a launch.
  const auto weight_bytes = static_cast<std::int64_t>(16 * out.taps * format.tap_chunks());
  const Array memory =
      ctx.empty({weight_bytes + format.columns * std::int64_t{sizeof(double)}}, DType::uint8);
  const auto part = [&](std::int64_t first, DType dtype, const Shape& shape) {
    return Array(memory.data<std::uint8_t>() + first, dtype, shape, ctx.device(), memory.owner());
  };
  if (bias.defined() || norm.var.defined())
    out.bias = part(weight_bytes, accumulator_of(out.dtype), {format.columns});
  const Grid grid{dim3(blocks_for(format.columns, kBlockColumns),
                       blocks_for(2 * format.slices, kBlockChunks), out.taps),
                  kBlockColumns * kBlockChunks};
  visit_float(out.dtype, [&]<class T>() {
    out.values = part(0, out.dtype, {out.taps, format.tap_chunks() * kChunk<T>});
    visit_among<T, Accumulator<T>>(weight.dtype(), [&]<class Source>() {
      const Shape& steps = weight.strides();
      const auto first = reinterpret_cast<std::uintptr_t>(weight.address()) / sizeof(Source);
      const bool has_chunks =
          steps[1] == 1 && (first | steps[0] | steps[2] | out.in_channels) % kChunk<T> == 0;
      launch<pack_chunks<T, Source>>(
          ctx, grid,
          Packing<T, Source>{weight.data<Source>(), steps[0], steps[1], steps[2],
                             static_cast<int>(out.in_channels), static_cast<int>(out.out_channels),
                             has_chunks, format,
                             static_cast<Pack<T, kChunk<T>>*>(out.values.address()),
                             portable::PerChannel<T>(bias), portable::GivenStatistics<T>(readable),
                             out.bias.data<Accumulator<T>>()});
    });
  });
}

}  // namespace voxlace::cuda
