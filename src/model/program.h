#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <variant>
#include <vector>

#include "arrays/workspace.h"
#include "model/model_file.h"
#include "model/weights.h"
#include "voxlace/convolution.h"
#include "voxlace/join.h"
#include "voxlace/layers.h"
#include "voxlace/model.h"

// A graph is compiled once into a program: steps that read and write numbered slots. A run looks
// nothing up by name and decides nothing.

namespace voxlace::model {

using Slot = int;
inline constexpr Slot kNoSlot = -1;

/// The rows to which the set or input in a slot is padded.
using Capacities = std::map<Slot, std::int64_t>;

using Slots = std::vector<
    std::variant<std::monostate, Array, Points, CoordinateSet, KernelRelation, JoinedSets>>;

/// The state of one run.
struct Frame {
  Context ctx;
  const DeviceWeights& weights;
  /// Of the features.
  DType dtype;
  Slots slots;
  /// Null unless the run is padded, and so never waits.
  const Capacities* capacities = nullptr;
  /// Where relations are sought and left, if anywhere.
  const CoordinateManager* manager = nullptr;
  arrays::Workspace arrays{ctx};
  Packer packer{};

  [[nodiscard]] std::optional<std::int64_t> capacity(Slot slot) const {
    return capacities == nullptr ? std::nullopt : std::optional(capacities->at(slot));
  }
  template <class T>
  [[nodiscard]] const T& get(Slot slot) const {
    return std::get<T>(slots[slot]);
  }
  /// Not defined for kNoSlot.
  [[nodiscard]] Array array(Slot slot) const {
    return slot == kNoSlot ? Array() : get<Array>(slot);
  }
  /// Not defined for a negative index.
  [[nodiscard]] Array constant(int index) const {
    if (index < 0) return {};
    const Array& array = weights.constants[index];
    return is_lent(array) ? packed(ctx, array, accumulator_of(dtype)) : array;
  }
  [[nodiscard]] PackedWeight layer(std::size_t index) {
    return packer.take(ctx, weights, index, dtype);
  }
};

enum class StepKind : std::uint8_t {
  // These two may wait for the device, so they run before every layer that they do not need.
  cells,
  relation,
  layer,
};

struct Step {
  StepKind kind = StepKind::layer;
  /// kNoSlot among these is ignored.
  std::vector<Slot> reads;
  std::vector<Slot> writes;
  std::function<void(Frame&)> run;
  /// The slots that no later step reads.
  std::vector<Slot> drops{};
  /// Whether it can run padded, without waiting for the device.
  bool is_replayable = kind != StepKind::cells;
  /// Whether it runs though no output reads its result.
  bool is_always_needed = false;
  /// The node that its errors name, if any.
  std::string origin{};
  /// Whether it changes a lent array.
  bool writes_state = false;
  bool is_backward = false;
  /// Whether its array may go to the caller as it is.
  bool gives_result = false;

  void run_on(Frame& frame) const;
};

/// Where a port's value lies in a frame.
struct Binding {
  /// A live model's sparse ports have none.
  Slot data = kNoSlot;
  /// A sparse tensor's coordinate set.
  Slot cells = kNoSlot;
  /// Whether an input at stride 1 is taken to have the port's stride.
  bool imposes_stride = false;
};

/// The voxels that some points made, or the parents of a finer level.
struct Level {
  Slot points;
  Slot voxels;
  Slot cells;
  /// In voxels.
  Axes stride;
};

struct Program {
  ModelInfo info;
  /// In the order of the ports in `info`.
  std::vector<Binding> inputs;
  std::vector<Binding> outputs;
  std::vector<Step> steps;
  /// A live model may have these. They lead from the `seeds` to the `gradients`.
  std::vector<Step> backward;
  std::vector<Slot> seeds;
  std::vector<Slot> gradients;
  std::vector<LayerWeights> layers;
  /// How many of those the forward pass has, if there is a backward one.
  std::optional<std::size_t> forward_layers;
  std::vector<Array> constants;
  /// Those that `constant` nodes read, which keep their types.
  io::NamedArrays arrays;
  /// Whether any value is of the kind `tensor`.
  bool has_tensors = false;
  int slot_count = 0;
  std::vector<Level> levels;
  /// The level by which a cloud's scale is checked, if any.
  std::optional<Level> coarsest;

  [[nodiscard]] std::vector<Slot> input_slots() const {
    std::vector<Slot> slots;
    for (const Binding& input : inputs) slots.insert(slots.end(), {input.data, input.cells});
    std::erase(slots, kNoSlot);
    return slots;
  }

  /// Runs the steps on a frame whose inputs are bound. `inspect(slot)` follows each write.
  template <class Inspect>
  void run(Frame& frame, const Inspect& inspect) const {
    run(steps, frame, inspect);
  }
  template <class Inspect>
  void run(const std::vector<Step>& pass, Frame& frame, const Inspect& inspect) const {
    for (const Step& step : pass) {
      step.run_on(frame);
      for (const Slot slot : step.writes) inspect(slot);
      for (const Slot slot : step.drops) drop(frame, slot);
    }
    frame.arrays.settle();
  }

  /// After a run: the values that `backward` reads.
  [[nodiscard]] Slots saved_from(const Frame& frame) const;

  /// A set of the run's own would take its unread faults with it. A replay reads them at its end.
  void drop(Frame& frame, Slot slot) const {
    const auto* const set = std::get_if<CoordinateSet>(&frame.slots[slot]);
    if (set != nullptr && frame.capacities == nullptr &&
        std::ranges::count(inputs, slot, &Binding::cells) == 0) {
      set->check(frame.ctx);
    }
    frame.slots[slot] = std::monostate();
  }
};

/// Checks the file's graph against its weights. Errors name `where`.
[[nodiscard]] Program compile(const ModelFile& file, std::string_view where);

/// Removes steps that no output needs, adds the check of a cloud's scale, moves topology to the
/// front and fills in `drops`.
void schedule(Program& program);

}  // namespace voxlace::model
