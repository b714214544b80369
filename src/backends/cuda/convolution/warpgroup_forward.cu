#include "backends/cuda/convolution/forward.cuh"
#include "backends/cuda/convolution/warp_products.cuh"

// Products on Hopper, where four warps multiply 64 rows together.

namespace voxlace::cuda {

template <class T, int Warpgroups, int Columns, int Planes = 1>
struct WarpgroupShape : TileShape<T, 4 * Warpgroups, 1, 1, Columns / 8, Planes> {
  static constexpr bool kIsBuilt = kHasWgmma;
  static constexpr bool kTakesBoxes = true;
  static constexpr int kStageCycles =
      Warpgroups * (kWarpgroupRows + (Planes == 1 ? 1 : 6) * Columns);
  /// Few sums leave room for a second block.
  static constexpr int kResident = Columns * Planes * Planes <= 64 ? 2 : 1;
  static constexpr bool kTakesRegisters = Columns * Planes >= 192;
  static constexpr int kSharedBytes = (228 << 10) / kResident - (1 << 10);

  __device__ static std::uint64_t weights_of(const Stage<true>& stage, unsigned slice,
                                             int plane = 0) {
    const unsigned in_line = slice & (stage.line_slices - 1);
    return tile_descriptor(stage.weights, 16, stage.line_slices * kSliceBytes) +
           ((plane * kStageSlices + slice - in_line) * Columns + in_line) * (kSliceBytes / 16);
  }

  __device__ static std::uint64_t weights_of(const Stage<false>& stage, unsigned slice) {
    constexpr int kPanel = WarpgroupShape::kPanelBytes;
    return tile_descriptor(stage.weights, kStageSlices * 16 * kPanel, kPanel) + slice * kPanel;
  }
};

/// Half types, with both operands read from the stage.
template <class T, int Warpgroups, int Columns>
struct HalfProducts : WarpgroupShape<T, Warpgroups, Columns> {
  using Shape = typename HalfProducts::WarpgroupShape;
  static constexpr int kSharedRows = kWarpgroupRows;
  /// One warpgroup alone empties stages sooner than four warps can fill them.
  static constexpr int kLoaders = Shape::kResident * Warpgroups == 1 ? 8 : 4;
  /// Two large blocks have no stage to spare, and fill each other's gaps.
  static constexpr bool kHoldsStage = Shape::kResident * Warpgroups < 4;

  template <bool ByInput>
  __device__ static void add(typename Shape::Sums& sums, const Stage<ByInput>& stage) {
    begin_products();
#pragma unroll
    for (int slice = 0; slice < kStageSlices; ++slice) {
      wgmma<T, false, !ByInput>(sums[0], tile_descriptor(stage.inputs) + 2 * slice,
                                Shape::weights_of(stage, slice));
    }
    commit_products();
    await_products<kHoldsStage ? 1 : 0>();
  }

  __device__ static void finish(typename Shape::Sums& sums) {
    await_products<0>();
    pin(sums[0]);
  }
};

/// float32 rounded to TF32: the rows here, and the weights as their first plane.
template <int Warpgroups, int Columns>
struct Tf32Products : WarpgroupShape<float, Warpgroups, Columns> {
  using Shape = typename Tf32Products::WarpgroupShape;
  static constexpr float kUnscale = 1 / ThreeProducts::kScale;

  __device__ static void add(typename Shape::Sums& sums, const Stage<true>& stage) {
    Words<4> rows[kStageSlices];
#pragma unroll
    for (int slice = 0; slice < kStageSlices; ++slice)
      rows[slice] = OneProduct<float>::prepare(load_slice(stage.inputs, slice));
    begin_products();
#pragma unroll
    for (int slice = 0; slice < kStageSlices; ++slice)
      wgmma_tf32(sums[0], rows[slice], Shape::weights_of(stage, slice));
    commit_products();
    await_products<0>();
    pin(sums[0]);
  }
};

/// float32 as `ThreeProducts` has it. The tensor cores sum half a stage at a time.
template <int Warpgroups, int Columns>
class SplitProducts : public WarpgroupShape<float, Warpgroups, Columns, 2> {
 public:
  using Shape = typename SplitProducts::WarpgroupShape;
  using Sums = typename Shape::Sums;
  static constexpr float kUnscale = ThreeProducts::kUnscale;

  __device__ static void add(Sums& sums, const Stage<true>& stage) {
    // With registers to spare, the tensor cores work on one half while the other is split or added.
    constexpr bool kOverlaps = Columns <= 64 && Shape::kResident == 1;
    Product first;
    Product second;
    start(first, stage, 0);
    if (!kOverlaps) collect<0>(sums, first);
    start(second, stage, 2);
    if (kOverlaps) collect<1>(sums, first);
    collect<0>(sums, second);
  }

 private:
  using Product = float[Columns / 8][4];

  __device__ static void start(Product& product, const Stage<true>& stage, int slice) {
    const ThreeProducts::Operand rows[] = {
        ThreeProducts::prepare(load_slice(stage.inputs, slice)),
        ThreeProducts::prepare(load_slice(stage.inputs, slice + 1))};
    begin_products();
    ThreeProducts::start(product, rows, [&](int i, int plane) {
      return Shape::weights_of(stage, slice + i, plane);
    });
    commit_products();
  }

  template <int Pending>
  __device__ static void collect(Sums& sums, Product& product) {
    await_products<Pending>();
    pin(product);
#pragma unroll
    for (int i = 0; i < Columns / 2; ++i) sums[0][i / 4][i % 4] += product[i / 4][i % 4];
  }
};

template <class T>
void warpgroup_forward(const Context& ctx, const Layer<T>& layer) {
  if constexpr (sizeof(T) == 2) {
    if (layer.piece_bytes < 16) {
      return launch_quickest<true, HalfProducts<T, 2, 32>, HalfProducts<T, 1, 64>,
                             HalfProducts<T, 2, 64>, HalfProducts<T, 1, 128>,
                             HalfProducts<T, 2, 128>>(ctx, layer);
    }
    launch_quickest<false, HalfProducts<T, 1, 16>, HalfProducts<T, 2, 16>, HalfProducts<T, 1, 32>,
                    HalfProducts<T, 2, 32>, HalfProducts<T, 1, 64>, HalfProducts<T, 2, 64>,
                    HalfProducts<T, 1, 96>, HalfProducts<T, 2, 96>, HalfProducts<T, 1, 128>,
                    HalfProducts<T, 2, 128>, HalfProducts<T, 2, 192>, HalfProducts<T, 2, 256>>(
        ctx, layer);
  } else if (ctx.allows_tf32()) {
    launch_quickest<false, Tf32Products<2, 16>, Tf32Products<2, 32>, Tf32Products<1, 64>,
                    Tf32Products<2, 64>, Tf32Products<2, 96>, Tf32Products<2, 128>,
                    Tf32Products<2, 256>>(ctx, layer);
  } else {
    launch_quickest<false, SplitProducts<2, 16>, SplitProducts<2, 32>, SplitProducts<1, 64>,
                    SplitProducts<2, 64>, SplitProducts<2, 96>, SplitProducts<2, 128>>(ctx, layer);
  }
}

template void warpgroup_forward(const Context&, const Layer<Float16>&);
template void warpgroup_forward(const Context&, const Layer<BFloat16>&);
template void warpgroup_forward(const Context&, const Layer<float>&);

}  // namespace voxlace::cuda
