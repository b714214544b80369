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

void put_topology_first(Program& program) {
  std::vector<bool> follows_a_layer(program.slot_count);
  for (const Step& step : program.steps) {
    const bool follows =
        step.kind == StepKind::layer ||
        std::ranges::any_of(step.reads, [&](Slot s) { return follows_a_layer[s]; });
    for (const Slot slot : step.writes) follows_a_layer[slot] = follows;
  }
  std::ranges::stable_partition(
      program.steps, [&](const Step& step) { return !follows_a_layer[step.writes.front()]; });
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
  put_topology_first(program);
  drop_at_last_use(program);
  program.info.relations = std::ranges::count(program.steps, StepKind::relation, &Step::kind);
  program.info.layers = std::ranges::count(program.steps, StepKind::layer, &Step::kind);
}

}  // namespace voxlace::model
