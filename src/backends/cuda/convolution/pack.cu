#include <bit>

#include "backends/cuda/convolution/weights.cuh"
#include "backends/portable/given_statistics.h"

namespace voxlace::cuda {
namespace {

constexpr int kBlockLines = 32;
constexpr int kBlockChunks = 8;

/// As many as fit in the 4 KB of a kernel's arguments.
constexpr std::size_t kMostLayers = 16;

/// The packed copy of one layer is (taps, planes, lines, pitch) chunks.
struct Format {
  int planes;
  /// As in `Weights`. Short lines are slow to copy, so half types take this order only if a line
  /// fills whole stages.
  bool by_input;
  int lines;
  int line_channels;
  /// Whole sectors, with zeros past the channels.
  int chunks;
  /// No line straddles more lines of the cache than it must.
  int pitch;

  Format() = default;

  Format(Device device, const PackedWeight& weight)
      : planes(planes_for(device, weight)),
        by_input(!is_half(weight.dtype) || 2 * weight.in_channels % kLineBytes == 0),
        lines(static_cast<int>(by_input ? weight.out_channels : weight.in_channels)),
        line_channels(static_cast<int>(by_input ? weight.in_channels : weight.out_channels)),
        chunks(static_cast<int>(2 * ceil_div(line_channels * size_of(weight.dtype), kSliceBytes))),
        pitch(std::min<int>(std::bit_ceil<unsigned>(chunks), round_up(chunks, kLineChunks))) {}

  /// The blocks across a tap's lines, and across their chunks.
  __host__ __device__ uint2 blocks_across() const {
    return {static_cast<unsigned>(ceil_div(lines, kBlockLines)),
            static_cast<unsigned>(ceil_div(chunks, kBlockChunks))};
  }

  __host__ __device__ std::int64_t place_of(std::int64_t tap, int plane, int line,
                                            int chunk) const {
    return ((tap * planes + plane) * lines + line) * pitch + chunk;
  }
};

template <class T, class Source>
struct Packing {
  const Source* weight;
  std::int64_t tap_step;
  /// Between the format's lines, and between the channels of one.
  std::int64_t line_step;
  std::int64_t channel_step;
  /// Those channels are adjacent, in whole and aligned chunks.
  bool has_chunks;
  Format format;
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

/// A thread writes one chunk of one line. A warp reads along whichever axis is the denser, and
/// writes whole sectors.
template <class T, class Source, int Most>
__global__ void __launch_bounds__(kBlockLines* kBlockChunks)
    pack_chunks(const __grid_constant__ Packings<T, Source, Most> all) {
  int layer = 0;
  while (layer + 1 < Most && blockIdx.x >= all.ends[layer]) ++layer;
  const Packing<T, Source>& job = all.jobs[layer];
  const Format& format = job.format;
  const unsigned block = blockIdx.x - (layer > 0 ? all.ends[layer - 1] : 0);
  const uint2 across = format.blocks_across();
  const unsigned tap = block / (across.x * across.y);
  const bool is_along = job.channel_step == 1;
  const int line = block % across.x * kBlockLines +
                   (is_along ? threadIdx.x / kBlockChunks : threadIdx.x / 2 % kBlockLines);
  const int chunk = block / across.x % across.y * kBlockChunks +
                    (is_along ? threadIdx.x % kBlockChunks
                              : threadIdx.x / (2 * kBlockLines) * 2 + threadIdx.x % 2);
  const int first = chunk * kChunk<T>;
  const Source* source = job.weight + tap * job.tap_step + line * job.line_step;
  const auto channel_at = [&](int i) { return min(first + i, format.line_channels - 1); };
  await_earlier_kernels();
  if (line >= format.lines || chunk >= format.chunks) return;

  // Loads are not conditional, or each would wait for the one before.
  Pack<Source, kChunk<T>> read;
  if (job.has_chunks) {
    read = *reinterpret_cast<const decltype(read)*>(source +
                                                    min(first, format.line_channels - kChunk<T>));
  } else {
#pragma unroll
    for (int i = 0; i < kChunk<T>; ++i) read.at[i] = source[channel_at(i) * job.channel_step];
  }
  Accumulator<T> values[kChunk<T>];
#pragma unroll
  for (int i = 0; i < kChunk<T>; ++i) values[i] = read.at[i];
  if (job.norm.defined()) {
    const Accumulator<T> scale = job.norm.at(format.by_input ? line : channel_at(0)).scale;
#pragma unroll
    for (int i = 0; i < kChunk<T>; ++i)
      values[i] *= format.by_input || i == 0 ? scale : job.norm.at(channel_at(i)).scale;
  }
#pragma unroll
  for (int i = 0; i < kChunk<T>; ++i) {
    if (first + i >= format.line_channels) values[i] = 0;
  }
  if (job.packed_bias != nullptr && tap == 0 && (format.by_input ? chunk : line) == 0) {
    const int columns = format.by_input ? format.lines : format.line_channels;
    const int begin = format.by_input ? line : first;
    const int end = min(begin + (format.by_input ? 1 : kChunk<T>), columns);
    for (int column = begin; column < end; ++column) {
      const Accumulator<T> bias = job.bias.get(column);
      job.packed_bias[column] = job.norm.defined() ? job.norm.at(column).normed(bias) : bias;
    }
    if (begin < end && end == columns) job.packed_bias[end] = 0;
  }
  if constexpr (std::is_same_v<T, float>) {
    if (format.planes == 2) {
      Pack<float, 4> low;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float2 planes = planes_of(values[i]);
        values[i] = planes.x;
        low.at[i] = planes.y;
      }
      job.packed[format.place_of(tap, 1, line, chunk)] = low;
    }
  }
  job.packed[format.place_of(tap, 0, line, chunk)] = rounded_pack<T>(values);
}

template <class T, class Source>
Packing<T, Source> packing_of(const UnpackedLayer& layer, const Norm& norm, const Format& format,
                              const PackedWeight& out) {
  const Shape& steps = layer.weight.strides();
  const auto first = reinterpret_cast<std::uintptr_t>(layer.weight.address()) / sizeof(Source);
  const std::int64_t line_step = steps[format.by_input ? 2 : 1];
  const std::int64_t channel_step = steps[format.by_input ? 1 : 2];
  return {
      layer.weight.data<Source>(),
      steps[0],
      line_step,
      channel_step,
      channel_step == 1 && (first | steps[0] | line_step | format.line_channels) % kChunk<T> == 0,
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
        const Format format(ctx.device(), out[i]);
        norms[i] = portable::in_types_of(ctx, layers[i].norm, out[i].dtype);
        all.jobs[i] = packing_of<T, Source>(layers[i], norms[i], format, out[i]);
        all.ends[i] = blocks += format.blocks_across().x * format.blocks_across().y * out[i].taps;
      }
      launch<pack_chunks<T, Source, Most>>(ctx, {blocks, kBlockLines * kBlockChunks}, all);
    });
  });
}

/// All in one allocation, since each costs the host as much as a launch.
void allocate(const Context& ctx, std::span<const UnpackedLayer> layers,
              std::span<PackedWeight> out) {
  // The bias has room for a last pair, and the next layer starts on a line of the cache.
  const auto bytes_of = [&](const PackedWeight& layer) {
    const Format format(ctx.device(), layer);
    return round_up(16 * format.place_of(layer.taps, 0, 0, 0) + 8 * (layer.out_channels + 1), 128);
  };
  std::int64_t bytes = 0;
  for (const PackedWeight& layer : out) bytes += bytes_of(layer);
  const Array memory = ctx.empty({bytes}, DType::uint8);
  auto* first = memory.data<std::uint8_t>();
  for (std::size_t i = 0; i < layers.size(); first += bytes_of(out[i++])) {
    const Format format(ctx.device(), out[i]);
    const DType dtype = out[i].dtype;
    const auto chunk = static_cast<std::int64_t>(16 / size_of(dtype));
    const Array all(first, dtype, {out[i].taps * format.planes, format.lines, format.pitch * chunk},
                    ctx.device(), memory.owner());
    const Array lines = all.slice(2, 0, format.chunks * chunk);
    out[i].values = format.by_input ? lines.swapaxes(1, 2) : lines;
    if (!layers[i].bias.defined() && !layers[i].norm.var.defined()) continue;
    out[i].bias = {first + all.bytes(),
                   accumulator_of(dtype),
                   {out[i].out_channels},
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
