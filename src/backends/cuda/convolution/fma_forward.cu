#include "backends/cuda/convolution/forward.cuh"
#include "backends/cuda/convolution/warp_products.cuh"

namespace voxlace::cuda {
namespace {

/// float32 and float64 on the FMA units. A lane has the sums that `mma` would give it.
template <class T, int Down, int Across, int Tall, int Wide>
struct FmaProducts : WarpShape<T, Down, Across, Tall, Wide> {
  using Shape = typename FmaProducts::WarpShape;
  using Chunk = Pack<T, kChunk<T>>;
  static constexpr bool kIsBuilt = true;
  static constexpr int kStageCycles = Shape::kRows * Shape::kColumns / 4;

  __device__ static void add(typename Shape::Sums& sums, const Stage<true>& stage) {
    const unsigned lane = threadIdx.x % kWarp;
#pragma unroll 2
    for (int chunk = 0; chunk < kLineChunks; ++chunk) {
      const std::uint32_t lines = stage.inputs + swizzled(lane / 4, chunk);
      const std::uint32_t weights = stage.weights + Shape::left() * kLineBytes;
      Chunk rows[2 * Tall];
#pragma unroll
      for (int m = 0; m < 2 * Tall; ++m)
        rows[m] = load_shared<Chunk>(lines + m / 2 * Shape::kGroupBytes + m % 2 * 8 * kLineBytes);
#pragma unroll
      for (int n = 0; n < 2 * Wide; ++n) {
        const auto column = load_shared<Chunk>(weights + n / 2 * 8 * kLineBytes +
                                               swizzled(lane % 4 * 2 + n % 2, chunk));
#pragma unroll
        for (int i = 0; i < 2 * Tall * kChunk<T>; ++i) {
          const int m = i % (2 * Tall);
          T& sum = sums[m / 2][n / 2][m % 2 * 2 + n % 2];
          sum = fma(rows[m].at[i / (2 * Tall)], column.at[i / (2 * Tall)], sum);
        }
      }
    }
  }
};

}  // namespace

template <class T>
void fma_forward(const Context& ctx, const Layer<T>& layer) {
  launch_quickest<false, FmaProducts<T, 4, 1, 2, 2>,  // 128 x 16
                  FmaProducts<T, 4, 1, 2, 4>,         // 128 x 32
                  FmaProducts<T, 2, 2, 2, 4>,         // 64 x 64
                  FmaProducts<T, 2, 4, kChunk<T>, 4>  // 128 x 128, or 64 x 128 of float64
                  >(ctx, layer);
}

template void fma_forward(const Context&, const Layer<float>&);
template void fma_forward(const Context&, const Layer<double>&);

}  // namespace voxlace::cuda
