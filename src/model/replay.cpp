#include "model/replay.h"

#include <algorithm>
#include <mutex>

#include "backends/backend.h"
#include "core/arithmetic.h"
#include "core/memory.h"
#include "io/text.h"
#include "model/scale_check.h"
#include "model/staged_inputs.h"

namespace voxlace::model {
namespace {

/// Holds every block until it ends itself, since recorded work comes back to the same addresses.
class Arena final : public Allocator {
 public:
  explicit Arena(Device device) : source_(make_pool_allocator(device)) {}

  std::shared_ptr<void> allocate(const Context& ctx, std::size_t bytes) override {
    return blocks_.emplace_back(source_->allocate(ctx, bytes));
  }

 private:
  std::shared_ptr<Allocator> source_;
  std::vector<std::shared_ptr<void>> blocks_;
};

/// Scans of one sensor seldom differ by more than an eighth.
std::int64_t with_spare(std::int64_t rows) { return round_up(rows + rows / 8 + 1, 256); }

Array copy_of_rows(const Context& ctx, const Array& array, std::int64_t rows) {
  const Array part = array.slice(0, 0, rows);
  Array copy = ctx.result(part.shape(), part.dtype());
  copy_into(ctx, part, copy);
  return copy;
}

/// The slot of the input with a row for each point, or kNoSlot.
Slot points_of(const Program& program) {
  const auto& ports = program.info.inputs;
  const auto found = std::ranges::find(ports, PortKind::points, &Port::kind);
  return found == ports.end() ? kNoSlot : program.inputs[found - ports.begin()].data;
}

/// Whether the inputs are not padded already, and agree on the count of points.
bool can_be_padded(const Program& program, const Frame& frame) {
  for (std::size_t i = 0; i < program.inputs.size(); ++i) {
    const auto [data, cells, imposes_stride] = program.inputs[i];
    if (cells != kNoSlot) {
      if (frame.get<CoordinateSet>(cells).is_padded()) return false;
    } else if (const Slot points = points_of(program);
               frame.get<Points>(points).active_rows.defined() ||
               rows_at(frame, data) != rows_at(frame, points)) {
      return false;
    }
  }
  return true;
}

}  // namespace

void check_replayable(const Program& program) {
  const auto refuse = [](const auto&... cause) {
    fail<ValueError>("model", "cannot be replayed: ", cause...);
  };
  if (program.has_tensors) refuse("it has array operators, whose shapes only a run tells");
  if (!std::ranges::all_of(program.steps, &Step::is_replayable))
    refuse(
        "it selects or joins cells, has a cells node with a margin or below stride 1, pools a "
        "whole item, or has a linear layer on plain rows");
  const auto clouds = std::ranges::count(program.info.inputs, PortKind::points, &Port::kind);
  for (const auto* ports : {&program.info.inputs, &program.info.outputs}) {
    for (const Port& port : *ports) {
      if (port.kind != PortKind::sparse &&
          (clouds != 1 || (port.kind != PortKind::points && !port.per_point)))
        refuse(io::in_quotes(port.name),
               " is neither a sparse tensor nor has a row for each point of one cloud");
    }
  }
}

class Replayer::Recording {
 public:
  Recording(const Replayer& owner, const Frame& example)
      : owner_(owner),
        allows_tf32_(example.ctx.allows_tf32()),
        memory_(make_pool_over(std::make_shared<Arena>(example.ctx.device()), 0)),
        inputs_(Context(example.ctx.device(), example.ctx.stream(), memory_), owner.program_,
                example, owner.capacities_),
        replay_(backend_of(example.ctx)
                    .device.record(example.ctx.device(), memory_, [this](const Context& ctx) {
                      run_padded(ctx.with_on_fault(OnFault::log).with_tf32(allows_tf32_));
                    })) {
    example.ctx.synchronize();  // The next frame may come on another stream.
  }

  /// For a frame with its inputs bound: fills the outputs' slots, or returns false.
  [[nodiscard]] bool run(Frame& frame) const {
    const Program& program = owner_.program_;
    if (frame.ctx.allows_tf32() != allows_tf32_ || !inputs_.take(frame)) return false;
    replay_(frame.ctx);
    const std::int64_t points = program.coarsest ? rows_at(frame, points_of(program)) : 0;
    auto slots = frame.slots;
    try {
      for (const Binding& output : program.outputs) copy_out(frame, output);
      // Each waits, so that nothing reads or writes the recording's memory after this call.
      for (const FaultLog& log : logs_) log.check(frame.ctx);
      if (program.coarsest) {
        const auto count = [&](const Array& one) {
          return to_vector<std::int32_t>(frame.ctx, one)[0];
        };
        check_scale(frame.ctx, points, voxels_, count(voxel_count_), count(coarse_count_));
      }
    } catch (const ValueError&) {
      frame.slots =
          std::move(slots);  // A plain run finds room, or names the fault in its own terms.
      return false;
    }
    return true;
  }

 private:
  void run_padded(const Context& ctx) {
    const Program& program = owner_.program_;
    Frame frame{ctx, owner_.weights_, owner_.dtype_, Slots(program.slot_count),
                &owner_.capacities_};
    // Holding on to the sets' logs also keeps later steps from reusing their memory.
    logs_.clear();
    const auto keep_logs = [&](Slot slot) {
      const auto* set = std::get_if<CoordinateSet>(&frame.slots[slot]);
      if (set == nullptr) return;
      if (program.coarsest && slot == program.coarsest->voxels) {
        voxels_ = set->coords();
        voxel_count_ = set->active_rows(ctx);
      }
      if (program.coarsest && slot == program.coarsest->cells) {
        coarse_count_ = set->active_rows(ctx);
      }
      for (const FaultLog& log : set->data().logs) {
        const auto is_same = [&](const FaultLog& other) {
          return other.faults().words == log.faults().words;
        };
        if (std::ranges::none_of(logs_, is_same)) logs_.push_back(log);
      }
    };
    inputs_.bind(frame);
    std::ranges::for_each(program.input_slots(), keep_logs);
    program.run(frame, keep_logs);
    slots_ = std::move(frame.slots);
  }

  void copy_out(Frame& frame, const Binding& output) const {
    const Context& ctx = frame.ctx;
    if (output.cells != kNoSlot &&
        !std::holds_alternative<CoordinateSet>(frame.slots[output.cells])) {
      const auto& padded = std::get<CoordinateSet>(slots_[output.cells]);
      frame.slots[output.cells] =
          CoordinateSet(ctx, padded.coords().slice(0, 0, padded.count(ctx)), {padded.stride()});
    }
    const std::int64_t rows =
        rows_at(frame, output.cells != kNoSlot ? output.cells : points_of(owner_.program_));
    frame.slots[output.data] = copy_of_rows(ctx, std::get<Array>(slots_[output.data]), rows);
  }

  const Replayer& owner_;
  bool allows_tf32_;
  std::shared_ptr<Allocator> memory_;
  StagedInputs inputs_;
  Slots slots_;
  std::vector<FaultLog> logs_;
  /// For `check_scale`.
  Array voxels_;
  Array voxel_count_;
  Array coarse_count_;
  DeviceKernels::Work replay_;
};

Replayer::Replayer(const Program& program, const DeviceWeights& weights, DType dtype)
    : program_(program), weights_(weights), dtype_(dtype) {}

Replayer::~Replayer() = default;

void Replayer::run(Frame& frame) {
  if (!can_be_padded(program_, frame)) return program_.run(frame, [](Slot) {});
  const std::scoped_lock lock(mutex_);
  // A run that a fork cut short may have left the recording in any state, unfit even to destroy.
  if (mutex_.was_abandoned()) std::ignore = recording_.release();
  if (recording_ && recording_->run(frame)) return;

  const Frame example = frame;
  Capacities capacities = capacities_;
  const auto make_room = [&](Slot slot) {
    capacities[slot] = std::max(capacities[slot], with_spare(rows_at(frame, slot)));
  };
  std::ranges::for_each(program_.input_slots(), make_room);
  program_.run(frame, [&](Slot slot) {
    if (std::holds_alternative<CoordinateSet>(frame.slots[slot])) make_room(slot);
  });
  {
    const ForkGuard guard;
    capacities_ = std::move(capacities);
  }
  recording_.reset();
  recording_ = std::make_unique<Recording>(*this, example);
}

}  // namespace voxlace::model
