#pragma once

#include "backends/cuda/convolution/ring.cuh"

namespace voxlace::cuda {

/// Gives the layer a map of its weights, if these products can use one.
template <class Tile>
void map_weights(const Context& ctx, Layer<typename Tile::Element>& layer) {
  const Weights& weights = layer.weights;
  if (!Tile::Products::kTakesBoxes || weights.piece_bytes < 16) return;
  constexpr unsigned kValueBytes = sizeof(typename Tile::Element);
  // A box must not span two taps.
  layer.box_slices = std::gcd(weights.slices, kStageSlices);
  const unsigned depth = layer.box_slices * kSliceBytes / kValueBytes;
  const auto extent = [](std::int64_t count) { return static_cast<std::uint64_t>(count); };
  layer.map = TensorMap(ctx.device(),
                        {weights.first,
                         kValueBytes,
                         {extent(weights.line_channels()), extent(weights.lines()),
                          extent(layer.tiles.taps * weights.planes)},
                         {weights.line_bytes, extent(weights.plane_bytes)}},
                        weights.by_input ? depth : Tile::Products::kPanelBytes / kValueBytes,
                        weights.by_input ? Tile::kColumns : depth);
}

/// One warp's share in copying a stage's weights. Each lane knows the tap and the channel of the
/// piece that it copies in a line of inputs.
template <class Tile, int PieceBytes>
class WeightLoader {
 public:
  using T = typename Tile::Element;

  __device__ WeightLoader(const Layer<T>& layer, int member) : layer_(layer), member_(member) {}

  __device__ void load(std::uint32_t stage, unsigned tap, int channel,
                       const Barrier& filled) const {
    if constexpr (Tile::Products::kTakesBoxes) {
      if (!Tile::kIsRagged || layer_.box_slices > 0) return copy_boxes(stage, tap, channel, filled);
    }
    // Only the weights of ragged rows may lack a map, where there can be one.
    if constexpr (!Tile::Products::kTakesBoxes || Tile::kIsRagged) {
      if constexpr (sizeof(T) == 2) {
        if (!weights_.by_input) return copy_by_output(stage, tap, channel);
      }
      copy_by_input(stage, tap, channel);
    }
  }

 private:
  static constexpr int kLineLanes = kLineBytes / PieceBytes;
  static constexpr int kSliceLanes = kSliceBytes / PieceBytes;
  static constexpr int kSliceChannels = kSliceBytes / sizeof(T);
  static constexpr int kPanelBytes = Tile::Products::kPanelBytes;
  static constexpr int kPanelColumns = kPanelBytes / sizeof(T);
  static constexpr int kPanels = Tile::kColumns / kPanelColumns;

  /// The eight lanes that know a box's first slice take one plane or one panel each.
  __device__ void copy_boxes(std::uint32_t stage, int tap, int channel,
                             const Barrier& filled) const {
    const unsigned slice = lane_ % kLineLanes / kSliceLanes;
    const int part = lane_ / kLineLanes * kSliceLanes + lane_ % kSliceLanes;
    const bool by_input = sizeof(T) > 2 || weights_.by_input;
    if (member_ > 0 || (slice & (layer_.box_slices - 1)) != 0 ||
        part >= (by_input ? Tile::kPlanes : kPanels))
      return;
    const int first = channel & -kSliceChannels;
    layer_.map.copy_box(stage + (part * kStageSlices + slice) * kSliceBytes *
                                    (by_input ? Tile::kColumns : kPanelColumns),
                        by_input ? int3{first, first_column_, tap * weights_.planes + part}
                                 : int3{first_column_ + part * kPanelColumns, first, tap},
                        filled);
  }

  __device__ void copy_by_input(std::uint32_t stage, unsigned tap, int channel) const {
    constexpr int kOwnLines = Tile::kColumns / Tile::kCrew;
    constexpr int kAtOnce = kWarp / kLineLanes;
    const unsigned own = lane_ / kLineLanes;
    const int column = first_column_ + member_ * kOwnLines + own;
    const int real = channel < weights_.in_channels ? weights_.out_channels - column : 0;
    const void* source = row_address(
        weights_.first + tap * weights_.plane_bytes + channel * sizeof(T), column, line_bytes_);
#pragma unroll(PieceBytes == 16 ? kOwnLines / 8 : 1)
    for (int eight = 0; eight < kOwnLines; eight += 8) {
#pragma unroll
      for (int line = 0; line < 8; line += kAtOnce) {
        copy_async<PieceBytes>(stage + (member_ * kOwnLines + eight) * kLineBytes +
                                   swizzled<kLineBytes>(line * kLineBytes + lane_ * PieceBytes),
                               row_address(source, eight + line, line_bytes_), eight + line < real);
      }
    }
  }

  __device__ void copy_by_output(std::uint32_t stage, unsigned own_tap, int own_channel) const {
    constexpr int kPanelLanes = kPanelBytes / PieceBytes;
    constexpr int kAtOnce = kWarp / kPanelLanes;
    const int column = first_column_ + lane_ % kPanelLanes * (PieceBytes / sizeof(T));
#pragma unroll(PieceBytes == 16 ? kStageSlices : 1)
    for (int turn = 0; turn < kStageSlices; turn += Tile::kCrew) {
      const int slice = turn + member_;
      const unsigned tap = from_lane(own_tap, slice * kSliceLanes);
      const int channel = from_lane(own_channel, slice * kSliceLanes) + lane_ / kPanelLanes;
      const void* source = row_address(
          weights_.first + tap * weights_.plane_bytes + column * sizeof(T), channel, line_bytes_);
#pragma unroll
      for (int line = 0; line < kSliceChannels; line += kAtOnce) {
        const auto* pieces = static_cast<const std::byte*>(row_address(source, line, line_bytes_));
        const int real = channel + line < weights_.in_channels ? weights_.out_channels - column : 0;
#pragma unroll
        for (int panel = 0; panel < kPanels; ++panel) {
          copy_async<PieceBytes>(stage +
                                     (panel * kStageSlices + slice) * kSliceChannels * kPanelBytes +
                                     swizzled<kPanelBytes>(line * kPanelBytes + lane_ * PieceBytes),
                                 pieces + panel * kPanelBytes, panel * kPanelColumns < real);
        }
      }
    }
  }

  const Layer<T>& layer_;
  const Weights& weights_ = layer_.weights;
  const int member_;
  const unsigned lane_ = threadIdx.x % kWarp;
  const unsigned line_bytes_ = weights_.line_bytes;
  const int first_column_ = blockIdx.x * Tile::kColumns;
};

}  // namespace voxlace::cuda
