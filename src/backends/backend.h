#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "backends/cell.h"
#include "backends/fault_log.h"
#include "backends/topology.h"
#include "voxlace/convolution.h"
#include "voxlace/dense.h"
#include "voxlace/layers.h"
#include "voxlace/voxelize.h"

// Every kernel, declared once. Operators check the arguments and allocate the results. Unless a
// comment says otherwise, arrays are packed, on the context's device, and may be empty.

namespace voxlace {

struct QuantizedWeight;

/// A stateless set of kernels that lives as long as the program.
struct Kernels {
  virtual ~Kernels() = default;
};

struct DeviceKernels : Kernels {
  [[nodiscard]] virtual std::string describe(Device device) const = 0;
  [[nodiscard]] virtual std::shared_ptr<Allocator> make_pool(Device device) const = 0;
  virtual void synchronize(const Context& ctx) const = 0;
  /// Waits for all of the device's streams. A failed device has nothing to wait for.
  virtual void drain(Device /*device*/) const noexcept {}
  virtual void fill_bytes(const Context& ctx, const Array& array, int byte) const = 0;
  /// Copies bytes. Either side may be on the host, and is free for use on return.
  virtual void transfer(const Context& ctx, const Array& source, const Array& target) const = 0;
  using Work = std::function<void(const Context&)>;
  /// What does `work` again at each call, and has not done it yet. A GPU calls `work` once, here,
  /// and replays its launches: it must not wait, and `memory` must keep what it lends.
  [[nodiscard]] virtual Work record(Device /*device*/, const std::shared_ptr<Allocator>& /*memory*/,
                                    const Work& work) const {
    return work;
  }
  /// Keeps the multipliers busy for some milliseconds; returns the operations done.
  [[nodiscard]] virtual double saturate_multipliers(const Context& ctx, DType dtype) const = 0;
};

struct ArrayKernels : Kernels {
  /// Any strides; not empty.
  virtual void copy(const Context& ctx, const Array& source, const Array& target) const = 0;
  /// Scale and shift have the accumulator's type.
  virtual void elementwise(const Context& ctx, const Array& feats, const Elementwise& steps,
                           const Array& out) const = 0;
  virtual void relu_grad(const Context& ctx, const Array& result, const Array& grad,
                         const Array& out) const = 0;
  virtual void argmax(const Context& ctx, const Array& scores, const Array& rows,
                      const Array& labels) const = 0;
  virtual void softmax(const Context& ctx, const Array& scores, const Array& out) const = 0;
  /// From float32 (K, C_out, C_in) to the arrays of `out`, which have their channels in that order.
  /// Sets the int32 `is_spoilt` if a value is not finite, before or after.
  virtual void quantize(const Context& ctx, const Array& rows, const QuantizedWeight& out,
                        const Array& is_spoilt) const = 0;
  /// To float32 (K, C_in, C_out), from (K, words, C_out) and float32 (K, groups, C_out). Or to one
  /// tap as (C_out, C_in), from arrays that have their channels in that order.
  virtual void dequantize(const Context& ctx, const Array& words, const Array& scales,
                          const Array& biases, int bits, int group_size,
                          const Array& out) const = 0;
  /// The map is (M, J), with weights in the accumulator's type.
  virtual void gather_rows(const Context& ctx, const RowMap& map, const Array& values,
                           const Array& out) const = 0;
  virtual void reduce_rows(const Context& ctx, const RowMap& map, const Array& values,
                           Reduction reduction, const ReducedRows& out) const = 0;
  /// Lists the entries of an (n_out, K) neighbour table that are not -1. Waits for the device.
  [[nodiscard]] virtual KernelEdges list_edges(const Context& ctx,
                                               const Array& neighbors) const = 0;
};

/// Kernels that write cells, as int32 (M, 1 + D). One that is absent, because it is padding, out of
/// bounds or reported to `faults`, gets the batch index -1.
struct CellKernels : Kernels {
  /// From any integer type and strides. `count`, if defined, gets the number of active rows.
  virtual void load(const Context& ctx, const Array& coords, const Array& active_rows,
                    Faults faults, const Array& cells, const Array& count) const = 0;
  /// The first cell of each group, in their own order. `groups` is (M,): from 0 to before the rows
  /// of `firsts`, or -1.
  virtual void first_appearances(const Context& ctx, const Array& cells, const Array& groups,
                                 const Array& firsts) const = 0;
  virtual void parents(const Context& ctx, const Array& fine, const Axes& stride,
                       const Array& cells) const = 0;
  /// Row `tap * N + i` is the site that `source[i]` reaches through that tap.
  virtual void reached(const Context& ctx, const Array& source, const TapGroup& taps,
                       const std::optional<Bounds>& bounds, Faults faults,
                       const Array& cells) const = 0;
  /// Row `i * J + j` is the j-th voxel that point i reads, with `weights[i, j]` for `linear`.
  /// The points' arrays may have any strides. A cell is `span` of the grid's voxels wide.
  virtual void around_points(const Context& ctx, const Points& points, const VoxelGrid& grid,
                             const PerAxis<double>& span, Interpolation interpolation,
                             Faults faults, const Array& cells, const Array& weights) const = 0;
  virtual void fractions(const Context& ctx, const Points& points, const VoxelGrid& grid,
                         const Array& out) const = 0;
  /// The grid's cell for each row of `values`, absent where the row is all zeros.
  virtual void occupied(const Context& ctx, const Array& values, const DenseGrid& grid,
                        const Array& cells) const = 0;
  /// The reverse: each cell's row in the grid, or -1.
  virtual void grid_rows(const Context& ctx, const Array& cells, const DenseGrid& grid,
                         const Array& rows) const = 0;
};

struct SetKernels : Kernels {
  /// Makes `set.coords` searchable, and reports duplicates.
  virtual void index(const Context& ctx, CoordinateSet::Data& set, Faults faults) const = 0;
  virtual void lookup(const Context& ctx, const CoordinateSet::Data& set, const Array& cells,
                      const Array& rows) const = 0;
  /// The distinct `cells` as a sorted, indexed set, and in `inverse`, if defined, each one's row.
  /// Without a capacity in `log` this waits for the count and throws what `log` holds.
  [[nodiscard]] virtual CoordinateSet::Data distinct(const Context& ctx, const Array& cells,
                                                     const FaultLog& log,
                                                     const Array& inverse) const = 0;
};

struct RelationKernels : Kernels {
  /// Finds the edges, ready for use in the given direction.
  [[nodiscard]] virtual std::unique_ptr<EdgeLayout> build(const Context& ctx,
                                                          const KernelRelation::Data& relation,
                                                          bool fine_to_coarse) const = 0;
  /// Writes each edge's input row to `neighbors[output row, tap]`, and nothing else.
  virtual void scatter_neighbors(const Context& ctx, const KernelRelation& relation,
                                 const Array& neighbors) const = 0;
};

/// No result here is empty.
struct ConvolutionKernels : Kernels {
  /// Fills the `values` and `bias` of each. A weight, (K, C_in, C_out), and a bias have any
  /// strides. A norm is folded in if it has statistics. All layers' features have one type.
  virtual void pack(const Context& ctx, std::span<const UnpackedLayer> layers,
                    std::span<PackedWeight> packed) const = 0;
  /// Fills `packed` with views, if `forward` can read these arrays where they lie.
  [[nodiscard]] virtual bool borrow(const Context& /*ctx*/, const Array& /*weight*/,
                                    const Array& /*bias*/, PackedWeight& /*packed*/) const {
    return false;
  }
  virtual void forward(const Context& ctx, const KernelRelation& relation, const Array& feats,
                       const PackedWeight& weight, const Epilogue& epilogue,
                       const Array& out) const = 0;
  virtual void weight_grad(const Context& ctx, const KernelRelation& relation, const Array& feats,
                           const Array& grad, const Array& out) const = 0;
};

struct FaultKernels;        // fault_kernels.h
struct NeighborKernels;     // neighbors.h
struct TridiagonalKernels;  // tridiagonal_kernels.h
struct VectorKernels;       // vector_kernels.h
// In pooling.h.
struct TapKernels;
struct PoolingKernels;
struct NormalizationKernels;
struct SelectionKernels;     // selection_kernels.h
struct RowwiseKernels;       // rowwise_kernels.h
struct NormTrainingKernels;  // norm_training_kernels.h
struct SparseKernels;        // sparse_kernels.h

struct Backend {
  const DeviceKernels& device;
  const ArrayKernels& arrays;
  const CellKernels& cells;
  const FaultKernels& faults;
  const SetKernels& sets;
  const RelationKernels& relations;
  const ConvolutionKernels& convolution;
  const NeighborKernels& neighbors;
  const TridiagonalKernels& tridiagonal;
  const VectorKernels& vectors;
  const TapKernels& taps;
  const PoolingKernels& pooling;
  const NormalizationKernels& normalization;
  const SelectionKernels& selection;
  const RowwiseKernels& rowwise;
  const NormTrainingKernels& norm_training;
  const SparseKernels& sparse;
};

[[nodiscard]] const Backend& backend_of(const Context& ctx);

namespace reference {
const Backend& backend();
}
namespace cpu {
const Backend& backend();
}
namespace cuda {
const Backend& backend();
}

}  // namespace voxlace
