#include "backends/cuda/access.cuh"
#include "backends/cuda/convolution/layer.cuh"
#include "backends/cuda/for_each.cuh"
#include "backends/cuda/kernels.h"

namespace voxlace::cuda {
namespace {

bool has_whole_chunks(const Array& rows) {
  return !rows.defined() ||
         (reinterpret_cast<std::uintptr_t>(rows.address()) | rows.cols() * size_of(rows.dtype())) %
                 16 ==
             0;
}

/// Copies rows to another width, with zeros past their end. A thread writes 16 bytes.
template <class Word>
struct ResizeRows {
  static constexpr int kWords = 16 / sizeof(Word);

  const Word* source;
  unsigned source_words;
  Word* target;
  unsigned target_words;
  std::int64_t count;

  __device__ void operator()(std::int64_t chunk) const {
    const std::int64_t first = chunk * kWords;
    std::int64_t row = first / target_words;
    auto word = static_cast<unsigned>(first - row * target_words);
    Pack<Word, kWords> words;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      words.at[i] = load_if(source + row * source_words + word,
                            word < source_words && first + i < count, Word{});
      if (++word == target_words) word = 0, ++row;
    }
    if (first + kWords <= count) {
      reinterpret_cast<Pack<Word, kWords>*>(target)[chunk] = words;
      return;
    }
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      if (first + i < count) target[first + i] = words.at[i];
    }
  }
};

/// `target` is newly allocated, and so aligned.
void resize_rows(const Context& ctx, const Array& source, const Array& target) {
  const auto bytes_of = [](const Array& rows) { return rows.cols() * size_of(rows.dtype()); };
  const auto in = [&]<class Word>(Word) {
    for_each(ctx, ceil_div(target.bytes(), 16),
             ResizeRows<Word>{static_cast<const Word*>(source.address()),
                              static_cast<unsigned>(bytes_of(source) / sizeof(Word)),
                              static_cast<Word*>(target.address()),
                              static_cast<unsigned>(bytes_of(target) / sizeof(Word)),
                              static_cast<std::int64_t>(target.bytes() / sizeof(Word))});
  };
  const auto bits =
      reinterpret_cast<std::uintptr_t>(source.address()) | bytes_of(source) | bytes_of(target);
  bits % 4 == 0 ? in(std::uint32_t{}) : in(std::uint16_t{});
}

Array empty_in_whole_chunks(const Context& ctx, const Array& like) {
  return ctx.empty({like.rows(), round_up(like.cols(), 16 / size_of(like.dtype()))}, like.dtype());
}

template <class T>
void run_layer(const Context& ctx, const Layer<T>& layer) {
  const GpuInfo& gpu = gpu_info(ctx.device());
  if constexpr (sizeof(T) == 2) {
    return gpu.has_wgmma ? warpgroup_forward(ctx, layer) : warp_forward(ctx, layer);
  } else {
    if constexpr (std::is_same_v<T, float>) {
      if (layer.format.planes == 2) return warpgroup_forward(ctx, layer);
      if (uses_tensor_cores(ctx, layer.in_channels)) return warp_forward(ctx, layer);
    }
    fma_forward(ctx, layer);
  }
}

struct Convolution final : ConvolutionKernels {
  void pack(const Context& ctx, const Array& weight, const Array& bias, const Norm& norm,
            PackedWeight& out) const override {
    const UnpackedLayer layer{weight, bias, norm};
    pack_layers(ctx, {&layer, 1}, {&out, 1});
  }

  void pack_all(const Context& ctx, std::span<const UnpackedLayer> layers,
                std::span<PackedWeight> out) const override {
    pack_layers(ctx, layers, out);
  }

  void forward(const Context& ctx, const KernelRelation& relation, const Array& feats,
               const PackedWeight& weight, const Epilogue& epilogue,
               const Array& out) const override {
    const Array inputs = in_whole_chunks(ctx, feats);
    const Array residual = in_whole_chunks(ctx, epilogue.residual);
    visit_float(weight.dtype, [&]<class T>() {
      const Array wide = has_whole_chunks(out) ? out : empty_in_whole_chunks(ctx, out);
      run_layer(ctx, Layer<T>{tiles_of(ctx, relation), inputs.data<T>(), weight.values.data<T>(),
                              weight.bias.data<Accumulator<T>>(),
                              portable::NormFactors<Accumulator<T>>::of(epilogue.norm),
                              residual.data<T>(), wide.data<T>(),
                              WeightFormat(ctx.device(), weight), static_cast<int>(inputs.cols()),
                              static_cast<int>(wide.cols()), epilogue.relu});
      if (!has_whole_chunks(out)) resize_rows(ctx, wide, out);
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
  Array padded = empty_in_whole_chunks(ctx, feats);
  resize_rows(ctx, feats, padded);
  return padded;
}

const ConvolutionKernels& convolution_kernels() {
  static const Convolution kernels;
  return kernels;
}

}  // namespace voxlace::cuda
