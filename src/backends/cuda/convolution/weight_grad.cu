#include <array>

#include "backends/cuda/convolution/warpgroup_outer_products.cuh"
#include "backends/cuda/convolution/weight_grad.cuh"

namespace voxlace::cuda {
namespace {

/// Takes the tile that moves the fewest channels through shared memory, or the first of those.
template <class... Choices, class T>
void launch_leanest(const Context& ctx, const Gradient<T>& job) {
  const auto cost_of = [&](int height, int width) {
    return ceil_div(job.rows, height) * ceil_div(job.columns, width) * (height + width);
  };
  const std::array costs{cost_of(Choices::kHeight, Choices::kWidth)...};
  const std::array launchers{Choices::launch_for...};
  launchers[std::ranges::min_element(costs) - costs.begin()](ctx, job);
}

template <class T, int Side, int Down, int Across, int Splits, int Depth>
using ByWarps = GradientTile<HalfOuterProducts<T, Side, Side, Down, Across, Splits, Depth>, 4, 2>;
template <class T, int Height, int Width, int Depth, int Stages>
using ByWarpgroups = GradientTile<HalfWarpgroupProducts<T, Height, Width, Depth>, Stages, 1>;
template <class T, int Side>
using ByFma = GradientTile<FmaOuterProducts<T, Side>, 4, sizeof(T) == 4 ? 3 : 2>;

template <class T>
void sum_halves(const Context& ctx, const Gradient<T>& job) {
  using Least = ByWarps<T, 16, 1, 1, 8, 256>;
  using Small = ByWarps<T, 32, 1, 1, 8, 128>;
  if (gpu_info(ctx.device()).has_wgmma) {
    launch_leanest<Least, Small, ByWarpgroups<T, 64, 64, 128, 6>, ByWarpgroups<T, 128, 128, 96, 4>,
                   ByWarpgroups<T, 128, 256, 64, 4>>(ctx, job);
  } else {
    launch_leanest<Least, Small, ByWarps<T, 64, 2, 2, 2, 64>, ByWarps<T, 128, 2, 2, 1, 32>>(ctx,
                                                                                            job);
  }
}

template <class A>
void sum_floats(const Context& ctx, const Gradient<float>& job) {
  using Small = GradientTile<FloatOuterProducts<A, 32, 32, 1, 1, 4, 64>, 4, 2>;
  if (gpu_info(ctx.device()).has_wgmma) {
    launch_leanest<Small, GradientTile<FloatWarpgroupProducts<A, 64, 64>, 5, 2>,
                   GradientTile<FloatWarpgroupProducts<A, 128, 128>, 5, 1>>(ctx, job);
  } else {
    launch_leanest<Small, GradientTile<FloatOuterProducts<A, 64, 64, 1, 2, 2, 64>, 3, 2>,
                   GradientTile<FloatOuterProducts<A, 128, 128, 2, 2, 1, 16>, 4, 2>>(ctx, job);
  }
}

template <class T>
void run(const Context& ctx, const Gradient<T>& job) {
  if constexpr (sizeof(T) == 2) {
    sum_halves(ctx, job);
  } else {
    if constexpr (std::is_same_v<T, float>) {
      // The least tile for tensor cores would be three quarters padding.
      if (const int side = std::max(job.rows, job.columns);
          side > 16 && uses_tensor_cores(ctx, side)) {
        return ctx.allows_tf32() ? sum_floats<OneProduct<float>>(ctx, job)
                                 : sum_floats<ThreeProducts>(ctx, job);
      }
    }
    launch_leanest<ByFma<T, 16>, ByFma<T, 32>, ByFma<T, 64>>(ctx, job);
  }
}

}  // namespace

void weight_grad(const Context& ctx, const KernelRelation& relation, const Array& feats,
                 const Array& grad, const Array& out) {
  const Array inputs = in_whole_pieces(ctx, feats);
  const Array grads = in_whole_pieces(ctx, grad);
  visit_float(feats.dtype(), [&]<class T>() {
    run(ctx, Gradient<T>{{pairs_of(ctx, relation)},
                         relation.fine_to_coarse(),
                         inputs.data<T>(),
                         grads.data<T>(),
                         static_cast<int>(inputs.cols()),
                         static_cast<int>(grads.cols()),
                         out.address(),
                         out.dtype() == feats.dtype(),
                         static_cast<int>(out.shape()[1]),
                         static_cast<int>(out.shape()[2])});
  });
}

}  // namespace voxlace::cuda
