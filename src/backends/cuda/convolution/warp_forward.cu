#include "backends/cuda/convolution/forward.cuh"
#include "backends/cuda/convolution/warp_products.cuh"

namespace voxlace::cuda {
namespace {

template <class A>
void multiply_with(const Context& ctx, const Layer<typename A::Element>& layer) {
  if constexpr (sizeof(typename A::Element) == 2) {
    if (layer.piece_bytes < 16) {
      return launch_quickest<true, WarpProducts<A, 4, 1, 2, 4>, WarpProducts<A, 2, 2, 2, 4>,
                             WarpProducts<A, 4, 1, 2, 8>, WarpProducts<A, 4, 2, 2, 8>>(ctx, layer);
    }
  }
  launch_quickest<false, WarpProducts<A, 4, 1, 2, 2>,  // 128 x 16
                  WarpProducts<A, 4, 1, 2, 4>,         // 128 x 32
                  WarpProducts<A, 2, 2, 2, 4>,         // 64 x 64
                  WarpProducts<A, 4, 1, 2, 8>,         // 128 x 64
                  WarpProducts<A, 4, 1, 2, 12>,        // 128 x 96
                  WarpProducts<A, 4, 2, 2, 8>          // 128 x 128
                  >(ctx, layer);
}

}  // namespace

template <class T>
void warp_forward(const Context& ctx, const Layer<T>& layer) {
  if constexpr (std::is_same_v<T, float>) {
    if (!ctx.allows_tf32()) return multiply_with<ThreeProducts>(ctx, layer);
  }
  multiply_with<OneProduct<T>>(ctx, layer);
}

template void warp_forward(const Context&, const Layer<Float16>&);
template void warp_forward(const Context&, const Layer<BFloat16>&);
template void warp_forward(const Context&, const Layer<float>&);

}  // namespace voxlace::cuda
