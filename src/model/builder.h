#pragma once

#include <map>
#include <optional>
#include <tuple>
#include <utility>
#include <variant>

#include "model/program.h"
#include "voxlace/norm_training.h"

namespace voxlace::model {

/// A coordinate set that a run will have. Equal slots mean the same rows in the same order.
struct Cells {
  Slot slot = kNoSlot;
  Axes stride{};

  [[nodiscard]] int dims() const { return stride.size(); }
};

/// A relation that a run will have, and the set that it leads to.
struct Link {
  Slot relation = kNoSlot;
  Cells output;
  /// Whether it is the relation's `T` that leads there.
  bool transposed = false;

  [[nodiscard]] KernelRelation in(const Frame& frame) const {
    const auto& built = frame.get<KernelRelation>(relation);
    return transposed ? built.T() : built;
  }
};

// These kinds of step stay open, so that the nodes after them can join them.

struct OpenConvolution {
  Link link;
  Slot feats = kNoSlot;
  LayerWeights layer;
  std::int64_t groups = 1;
  Slot residual = kNoSlot;
  bool relu = false;
  /// Whether the layer's norm is more than a scale and a shift, so that no other can join it.
  bool has_statistics = false;
};

struct OpenElementwise {
  Slot feats = kNoSlot;
  /// Only its weight and bias count, as a scale and a shift.
  std::optional<Norm> norm{};
  Slot residual = kNoSlot;
  Activation activation{};
};

/// A live model's batch norm in training mode. Its arrays are lent.
struct OpenTrainingNorm {
  Slot feats = kNoSlot;
  NormTraining norm;
  RunningStatistics running;
  Slot factors = kNoSlot;
};

struct Concatenation {
  /// With the channels of each.
  std::vector<std::pair<Slot, std::int64_t>> parts;
};

/// The same values, perhaps of another float type.
struct Conversion {
  Slot source = kNoSlot;
};

/// What a step does, for those that can have a derivative.
using Derivation =
    std::variant<OpenConvolution, OpenElementwise, OpenTrainingNorm, Concatenation, Conversion>;

/// Extents of a weight that the weight itself settles.
inline constexpr std::int64_t kAnyChannels = -1;
inline constexpr std::int64_t kAnyRows = -2;

/// What is known of a node's result before a run.
struct Value {
  PortKind kind = PortKind::array;
  /// For points, their dimensions. For features, 0 if only a run will tell.
  std::int64_t channels = 0;
  /// For a sparse tensor.
  Cells cells{};
  std::variant<Slot, OpenConvolution, OpenElementwise, OpenTrainingNorm> data = kNoSlot;
  bool per_point = false;
  /// For an array that a linear layer made: the relation of its rows to themselves.
  Slot row_relation = kNoSlot;
  /// What the errors of its open step will name.
  std::string origin{};

  /// What a weight for these features must have: a count, or kAnyChannels.
  [[nodiscard]] std::int64_t weight_channels() const {
    return channels > 0 ? channels : kAnyChannels;
  }
};

/// Collects a program's steps. Asking twice for a relation gives the same slot.
class Builder {
 public:
  Program program;
  bool is_live = false;
  /// By the slot of each step's result.
  std::map<Slot, Derivation> derivations;
  /// For (points, cells): the slot that holds each point's row in those cells.
  std::map<std::pair<Slot, Slot>, Slot> voxel_of_point;
  /// For the sources, queries, k and radius of a neighbour search: the slots of its results.
  std::map<std::tuple<Slot, Slot, std::optional<std::int64_t>, std::optional<double>>,
           std::vector<Slot>>
      searches;

  [[nodiscard]] Slot new_slot() { return program.slot_count++; }

  /// Adds a step whose one result is `compute(frame)`.
  template <class Compute>
  Slot emit(StepKind kind, std::vector<Slot> reads, const Compute& compute) {
    const Slot slot = new_slot();
    program.steps.push_back({kind, std::move(reads), {slot}, [=](Frame& frame) {
                               frame.slots[slot] = compute(frame);
                             }});
    return slot;
  }

  /// The slot of the value's data. An open step is emitted, and nothing more can join it.
  Slot close(Value& value);

  /// A step that puts the channels of the features in those slots side by side.
  Slot emit_concatenation(const std::vector<Slot>& parts);

  /// The index of `array` among the constants, or -1 if it is not defined.
  [[nodiscard]] int constant(const Array& array);

  /// A tensor of which only the cells matter. It has one channel of zeros.
  [[nodiscard]] Value target(const Cells& cells);

  /// Notes that `coarse` are the parents of `fine`.
  void add_level(const Cells& fine, const Cells& coarse);

  /// The cells of a join, and the slot of its JoinedSets.
  [[nodiscard]] std::pair<Cells, Slot> joined(const std::vector<Cells>& operands, Join join);

  /// The slot of the JoinedSets that led from `operand` to `cells`, and the operand's place in it.
  [[nodiscard]] std::optional<std::pair<Slot, std::size_t>> join_between(const Cells& operand,
                                                                         const Cells& cells) const;

  // Specs are spelled out. A stride that cannot work is a ValueError.

  /// From `fine` to its parents, which all kernels of one stride share.
  [[nodiscard]] Link forward(const Cells& fine, const KernelSpec& spec);
  /// From `fine` to `coarse`; a submanifold relation where it can be.
  [[nodiscard]] Link onto(const Cells& fine, const Cells& coarse, const KernelSpec& spec);
  /// From `coarse` to every site that a tap reaches.
  [[nodiscard]] Link transposed(const Cells& coarse, const KernelSpec& spec);
  /// From `coarse` to `fine`.
  [[nodiscard]] Link back_onto(const Cells& coarse, const Cells& fine, const KernelSpec& spec);

 private:
  Link emit_with_new_cells(bool to_finer, const Cells& input, const KernelSpec& spec,
                           const Axes& output_stride);
  Slot emit_packed(const OpenConvolution& open);
  Slot emit_training_norm(const OpenTrainingNorm& open);
  /// Leaves out the residual and the ReLU, which the kernels of groups do not take.
  Slot emit_grouped(const OpenConvolution& open);

  std::map<std::tuple<Slot, Slot, KernelSpec>, Slot> onto_;
  std::map<std::pair<Slot, Axes>, Cells> parents_;
  std::map<std::pair<Slot, KernelSpec>, Link> transposed_;
  std::map<std::pair<std::vector<Slot>, Join>, std::pair<Cells, Slot>> joined_;
};

/// From `input` onto new cells, by way of the frame's manager if it has one.
[[nodiscard]] KernelRelation relation_to_new_cells(const Frame& frame, bool to_finer,
                                                   const CoordinateSet& input,
                                                   const KernelSpec& spec,
                                                   const OutputOptions& options);

/// Whether the kernel is centred on each cell and does not stride.
[[nodiscard]] bool is_submanifold(const KernelSpec& spec);

}  // namespace voxlace::model
