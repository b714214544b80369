#include <algorithm>
#include <ranges>

#include "model/scale_check.h"

namespace voxlace::model {
namespace {

std::vector<bool> output_slots(const Program& program) {
  std::vector<bool> marked(program.slot_count);
  for (const Binding& output : program.outputs) {
    if (output.data != kNoSlot) marked[output.data] = true;
    if (output.cells != kNoSlot) marked[output.cells] = true;
  }
  for (const Slot slot : program.gradients) marked[slot] = true;
  return marked;
}

void remove_unneeded(Program& program) {
  std::vector<bool> needed = output_slots(program);
  for (Step& step : program.steps | std::views::reverse) {
    if (step.is_always_needed ||
        std::ranges::any_of(step.writes, [&](Slot slot) { return needed[slot]; })) {
      for (const Slot slot : step.reads) needed[slot] = true;
    } else {
      step.run = nullptr;
    }
  }
  std::erase_if(program.steps, [](const Step& step) { return !step.run; });
}

/// Moves the steps for which `is_late` holds, and all that depend on them, behind the others.
template <class Test>
void put_last(Program& program, const Test& is_late) {
  std::vector<bool> is_behind(program.slot_count);
  for (const Step& step : program.steps) {
    const bool follows =
        is_late(step) || std::ranges::any_of(step.reads, [&](Slot s) { return is_behind[s]; });
    for (const Slot slot : step.writes) is_behind[slot] = follows;
  }
  std::ranges::stable_partition(program.steps,
                                [&](const Step& step) { return !is_behind[step.writes.front()]; });
}

/// A run that fails a check must have changed nothing, since its caller then takes another way.
void put_checks_before_writes(Program& program) {
  put_last(program, [](const Step& step) { return step.writes_state || step.is_backward; });
  bool has_written = false;
  for (const Step& step : program.steps) {
    if (has_written && step.is_always_needed && !step.writes_state) {
      fail<ValueError>("model", "cannot train with a check that follows a norm, at ", step.origin);
    }
    has_written = has_written || step.writes_state;
  }
}

void split_off_backward(Program& program) {
  const auto first = std::ranges::find(program.steps, true, &Step::is_backward);
  program.backward.assign(first, program.steps.end());
  program.steps.erase(first, program.steps.end());
}

/// A step that checks or converts may hand on the array that it reads.
void mark_results(Program& program) {
  std::vector<bool> is_result = output_slots(program);
  for (Step& step : program.steps | std::views::reverse) {
    step.gives_result = std::ranges::any_of(step.writes, [&](Slot s) { return is_result[s]; });
    if (!step.gives_result || step.is_backward) continue;
    if (step.kind == StepKind::cells || step.reads.size() == 1) {
      for (const Slot slot : step.reads) is_result[slot] = true;
    }
  }
}

void drop_at_last_use(Program& program) {
  std::vector<bool> used_later = output_slots(program);
  for (Step& step : program.steps | std::views::reverse) {
    for (const auto* slots : {&step.reads, &step.writes}) {
      for (const Slot slot : *slots) {
        if (!used_later[slot]) step.drops.push_back(slot);
        used_later[slot] = true;
      }
    }
  }
}

}  // namespace

void schedule(Program& program) {
  for (Step& step : program.steps) std::erase(step.reads, kNoSlot);
  remove_unneeded(program);
  add_scale_check(program);
  put_last(program, [](const Step& step) { return step.kind == StepKind::layer; });
  put_checks_before_writes(program);
  mark_results(program);
  drop_at_last_use(program);
  split_off_backward(program);
  program.info.relations = std::ranges::count(program.steps, StepKind::relation, &Step::kind);
  program.info.layers = std::ranges::count(program.steps, StepKind::layer, &Step::kind);
}

}  // namespace voxlace::model
