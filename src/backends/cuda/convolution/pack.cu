#include "backends/cuda/convolution/weight_format.cuh"
#include "backends/portable/given_statistics.h"

namespace voxlace::cuda {
namespace {

constexpr int kBlockColumns = 32;
constexpr int kBlockChunks = 8;

/// As many as fit in the 4 KB of a kernel's arguments.
constexpr std::size_t kMostLayers = 16;

/// The blocks across a tap's columns, and across its chunks.
__host__ __device__ uint2 blocks_across(const WeightFormat& format) {
  return {static_cast<unsigned>(ceil_div(format.columns, kBlockColumns)),
          static_cast<unsigned>(ceil_div(2 * format.slices, kBlockChunks))};
}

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

/// The layers of one launch.
template <class T, class Source, int Most>
struct Packings {
  /// The first block of the layer after each.
  unsigned ends[Most];
  Packing<T, Source> jobs[Most];
};

/// A thread writes one chunk of one column. A warp reads along whichever axis is the denser.
template <class T, class Source, int Most>
__global__ void __launch_bounds__(kBlockColumns* kBlockChunks)
    pack_chunks(const __grid_constant__ Packings<T, Source, Most> all) {
  int layer = 0;
  while (layer + 1 < Most && blockIdx.x >= all.ends[layer]) ++layer;
  const Packing<T, Source>& job = all.jobs[layer];
  const WeightFormat& format = job.format;
  const unsigned block = blockIdx.x - (layer > 0 ? all.ends[layer - 1] : 0);
  const uint2 across = blocks_across(format);
  const unsigned tap = block / (across.x * across.y);
  const bool by_input = job.in_step == 1;
  const int column =
      block % across.x * kBlockColumns +
      (by_input ? threadIdx.x / kWarp % 4 * 8 + threadIdx.x % 8 : threadIdx.x % kWarp);
  const int chunk =
      block / across.x % across.y * kBlockChunks +
      (by_input ? threadIdx.x / (4 * kWarp) * 4 + threadIdx.x / 8 % 4 : threadIdx.x / kWarp);
  const int first = chunk * kChunk<T>;
  const int out = format.channel_of(column);
  const bool is_real = out < job.out_channels;
  const Source* source =
      job.weight + tap * job.tap_step + min(out, job.out_channels - 1) * job.out_step;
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
  if (job.packed_bias != nullptr && tap == 0 && chunk == 0) {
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
      job.packed[format.place_of(tap, chunk, column, 1)] = low;
    }
  }
  job.packed[format.place_of(tap, chunk, column, 0)] = rounded_pack<T>(values);
}

template <class T, class Source>
Packing<T, Source> packing_of(const UnpackedLayer& layer, const Norm& norm,
                              const WeightFormat& format, const PackedWeight& out) {
  const Shape& steps = layer.weight.strides();
  const auto first = reinterpret_cast<std::uintptr_t>(layer.weight.address()) / sizeof(Source);
  return {layer.weight.data<Source>(),
          steps[0],
          steps[1],
          steps[2],
          static_cast<int>(out.in_channels),
          static_cast<int>(out.out_channels),
          steps[1] == 1 && (first | steps[0] | steps[2] | out.in_channels) % kChunk<T> == 0,
          format,
          static_cast<Pack<T, kChunk<T>>*>(out.values.address()),
          portable::PerChannel<T>(layer.bias),
          portable::GivenStatistics<T>(norm),
          out.bias.data<Accumulator<T>>()};
}

/// Up to `Most` layers, whose weights have one type.
template <int Most>
void launch_packing(const Context& ctx, std::span<const UnpackedLayer> layers,
                    std::span<const PackedWeight> out) {
  visit_float(out[0].dtype, [&]<class T>() {
    visit_among<T, Accumulator<T>>(layers[0].weight.dtype(), [&]<class Source>() {
      Packings<T, Source, Most> all{};
      static_assert(sizeof all <= 4096);
      Norm norms[Most];
      unsigned blocks = 0;
      for (std::size_t i = 0; i < layers.size(); ++i) {
        const WeightFormat format(ctx.device(), out[i]);
        norms[i] = portable::in_types_of(ctx, layers[i].norm, out[i].dtype);
        all.jobs[i] = packing_of<T, Source>(layers[i], norms[i], format, out[i]);
        all.ends[i] = blocks += blocks_across(format).x * blocks_across(format).y * out[i].taps;
      }
      launch<pack_chunks<T, Source, Most>>(ctx, {blocks, kBlockColumns * kBlockChunks}, all);
    });
  });
}

/// All in one allocation, since each costs the host as much as a launch.
void allocate(const Context& ctx, std::span<const UnpackedLayer> layers,
              std::span<PackedWeight> out) {
  const auto bytes_of = [&](const PackedWeight& layer) {
    const WeightFormat format(ctx.device(), layer);
    return 16 * layer.taps * format.tap_chunks() + format.columns * std::int64_t{sizeof(double)};
  };
  std::int64_t bytes = 0;
  for (const PackedWeight& layer : out) bytes += bytes_of(layer);
  const Array memory = ctx.empty({bytes}, DType::uint8);
  auto* first = memory.data<std::uint8_t>();
  for (std::size_t i = 0; i < layers.size(); first += bytes_of(out[i++])) {
    const WeightFormat format(ctx.device(), out[i]);
    const DType dtype = out[i].dtype;
    const auto tap_values = static_cast<std::int64_t>(16 / size_of(dtype)) * format.tap_chunks();
    out[i].values = {first, dtype, {out[i].taps, tap_values}, ctx.device(), memory.owner()};
    if (!layers[i].bias.defined() && !layers[i].norm.var.defined()) continue;
    out[i].bias = {first + out[i].values.bytes(),
                   accumulator_of(dtype),
                   {format.columns},
                   ctx.device(),
                   memory.owner()};
  }
}

}  // namespace

void pack_layers(const Context& ctx, std::span<const UnpackedLayer> layers,
                 std::span<PackedWeight> out) {
  allocate(ctx, layers, out);
  for (std::size_t first = 0, count = 0; first < layers.size(); first += count) {
    const std::size_t most = std::min(kMostLayers, layers.size() - first);
    const DType dtype = layers[first].weight.dtype();
    for (count = 1; count < most && layers[first + count].weight.dtype() == dtype;) ++count;
    const auto pack = count == 1 ? launch_packing<1> : launch_packing<kMostLayers>;
    pack(ctx, layers.subspan(first, count), out.subspan(first, count));
  }
}

}  // namespace voxlace::cuda
