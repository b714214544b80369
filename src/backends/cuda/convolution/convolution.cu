#include <climits>

#include "backends/cuda/access.cuh"
#include "backends/cuda/convolution/layer.cuh"
#include "backends/cuda/for_each.cuh"
#include "backends/cuda/kernels.h"

namespace voxlace::cuda {
namespace {

int piece_of(const Array& rows) {
  return rows.defined() ? piece_dividing(address_of(rows), rows.cols() * size_of(rows.dtype()))
                        : 16;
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
  std::min(piece_of(source), piece_of(target)) >= 4 ? in(std::uint32_t{}) : in(std::uint16_t{});
}

Array empty_in_whole_pieces(const Context& ctx, const Array& like, int bytes) {
  return ctx.empty({like.rows(), round_up(like.cols(), bytes / size_of(like.dtype()))},
                   like.dtype());
}

template <class T>
void run_layer(const Context& ctx, const Layer<T>& layer) {
  const GpuInfo& gpu = gpu_info(ctx.device());
  if constexpr (sizeof(T) == 2) {
    return gpu.has_wgmma ? warpgroup_forward(ctx, layer) : warp_forward(ctx, layer);
  } else {
    if constexpr (std::is_same_v<T, float>) {
      if (layer.weights.planes == 2) return warpgroup_forward(ctx, layer);
      if (uses_tensor_cores(ctx, layer.in_channels)) return warp_forward(ctx, layer);
    }
    fma_forward(ctx, layer);
  }
}

/// Whether the kernel reads these taps as quickly as it would read a packed copy.
bool is_readable(const Array& taps) {
  const Shape& steps = taps.strides();
  if (steps[1] != 1 && !(is_half(taps.dtype()) && steps[2] == 1)) return false;
  const Weights weights(taps, taps.rows());
  const std::int64_t size = size_of(taps.dtype());
  const std::int64_t line = steps[weights.by_input ? 2 : 1];
  if (weights.plane_bytes <= 0 || line < weights.line_channels() || line * size > INT_MAX)
    return false;
  // Ragged rows come in pieces anyway. A box whose lines end within a sector takes twice as long.
  const int row_piece = piece_dividing(weights.in_channels * size);
  if (row_piece < 16 && row_piece >= least_piece(weights.in_channels, taps.dtype()))
    return weights.piece_bytes >= row_piece;
  return weights.piece_bytes == 16 && (line | weights.line_channels()) * size % kSliceBytes == 0;
}

bool is_in_pairs(const Array& bias) {
  const std::int64_t size = size_of(bias.dtype());
  return bias.strides()[0] == 1 && piece_dividing(address_of(bias), bias.bytes()) >= 2 * size;
}

struct Convolution final : ConvolutionKernels {
  void pack(const Context& ctx, std::span<const UnpackedLayer> layers,
            std::span<PackedWeight> out) const override {
    pack_layers(ctx, layers, out);
  }

  bool borrow(const Context& ctx, const Array& weight, const Array& bias,
              PackedWeight& out) const override {
    if (weight.dtype() != out.dtype || planes_for(ctx.device(), out) > 1 || !is_readable(weight) ||
        (bias.defined() && !is_in_pairs(bias)))
      return false;
    out.values = weight;
    out.bias = bias;
    return true;
  }

  void forward(const Context& ctx, const KernelRelation& relation, const Array& feats,
               const PackedWeight& weight, const Epilogue& epilogue,
               const Array& out) const override {
    const bool is_in_place = piece_of(feats) >= least_piece(feats.cols(), feats.dtype());
    const Array inputs = is_in_place ? feats : in_whole_pieces(ctx, feats);
    const Weights weights(weight.values, weight.taps);
    visit_float(weight.dtype, [&]<class T>() {
      constexpr int kPair = 2 * sizeof(T);
      const Array residual = in_whole_pieces(ctx, epilogue.residual, kPair);
      const bool is_direct = piece_of(out) >= kPair;
      const Array even = is_direct ? out : empty_in_whole_pieces(ctx, out, kPair);
      const Results<T> results{weight.bias.address(),
                               weight.bias.dtype() != weight.dtype,
                               portable::NormFactors<Accumulator<T>>::of(epilogue.norm),
                               residual.data<T>(),
                               epilogue.relu,
                               even.data<T>(),
                               static_cast<int>(even.cols()),
                               std::min(piece_of(even), piece_of(residual)) == 16};
      run_layer(ctx,
                Layer<T>{tiles_of(ctx, relation), inputs.data<T>(), static_cast<int>(inputs.cols()),
                         std::min(piece_of(inputs), weights.piece_bytes), weights, results});
      if (!is_direct) resize_rows(ctx, even, out);
    });
  }

  void weight_grad(const Context& ctx, const KernelRelation& relation, const Array& feats,
                   const Array& grad, const Array& out) const override {
    cuda::weight_grad(ctx, relation, feats, grad, out);
  }
};

}  // namespace

Array in_whole_pieces(const Context& ctx, const Array& rows, int bytes) {
  if (piece_of(rows) >= bytes) return rows;
  Array padded = empty_in_whole_pieces(ctx, rows, bytes);
  resize_rows(ctx, rows, padded);
  return padded;
}

const ConvolutionKernels& convolution_kernels() {
  static const Convolution kernels;
  return kernels;
}

}  // namespace voxlace::cuda
