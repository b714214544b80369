#include "model/builder.h"

#include <algorithm>

#include "voxlace/folding.h"

namespace voxlace::model {

bool is_submanifold(const KernelSpec& spec) {
  return spec.stride.all_equal(1) && spec.padding.all_equal(0) &&
         std::ranges::all_of(spec.size, [](int size) { return size % 2 == 1; });
}

KernelRelation relation_to_new_cells(const Frame& frame, bool to_finer, const CoordinateSet& input,
                                     const KernelSpec& spec, const OutputOptions& options) {
  if (frame.manager == nullptr) {
    return to_finer ? build_transposed_kernel_relation(frame.ctx, input, spec, options)
                    : build_kernel_relation(frame.ctx, input, spec, options);
  }
  const CoordinateMapKey key = frame.manager->insert(input);
  return to_finer ? frame.manager->transposed_kernel_relation(frame.ctx, key, spec, options)
                  : frame.manager->kernel_relation(frame.ctx, key, spec, options);
}

Slot Builder::emit_packed(const OpenConvolution& open) {
  const std::size_t index = program.layers.size();
  program.layers.push_back(open.layer);
  const Slot result =
      emit(StepKind::layer, {open.link.relation, open.feats, open.residual}, [=](Frame& frame) {
        return convolve(frame.ctx, open.link.in(frame), frame.get<Array>(open.feats),
                        frame.layer(index), {frame.array(open.residual), open.relu});
      });
  derivations[result] = open;
  return result;
}

Slot Builder::emit_training_norm(const OpenTrainingNorm& open) {
  const Slot result = new_slot();
  const auto train = [=](Frame& frame) {
    const Array feats = frame.array(open.feats);
    if (feats.rows() == 1) fail<ValueError>("model", "a norm cannot train on one row");
    const TrainedNorm trained = train_batch_norm(frame.ctx, feats, open.norm, open.running);
    frame.slots[result] = trained.out;
    frame.slots[open.factors] = trained.factors;
  };
  const bool tracks = open.running.mean.defined() || open.running.batches.defined();
  program.steps.push_back({.reads = {open.feats},
                           .writes = {result, open.factors},
                           .run = train,
                           .is_always_needed = tracks,
                           .writes_state = tracks});
  derivations[result] = open;
  return result;
}

Slot Builder::emit_concatenation(const std::vector<Slot>& parts) {
  return emit(StepKind::layer, parts, [=](const Frame& frame) {
    std::vector<Array> arrays;
    arrays.reserve(parts.size());
    for (const Slot slot : parts) arrays.push_back(frame.get<Array>(slot));
    return cat_channels(frame.ctx, arrays);
  });
}

Slot Builder::emit_grouped(const OpenConvolution& open) {
  const LayerWeights& layer = open.layer;
  const auto folded = layer.norm ? fold_norm(layer.weight, layer.bias, *layer.norm)
                                 : std::pair(layer.weight, layer.bias);
  const int weight = constant(folded.first);
  const int bias = constant(folded.second);
  return emit(StepKind::layer, {open.link.relation, open.feats}, [=](const Frame& frame) {
    return convolve(frame.ctx, open.link.in(frame), frame.get<Array>(open.feats),
                    frame.constant(weight), frame.constant(bias), open.groups);
  });
}

Slot Builder::close(Value& value) {
  if (const auto* const slot = std::get_if<Slot>(&value.data)) return *slot;
  if (const auto* const open = std::get_if<OpenConvolution>(&value.data)) {
    if (open->groups == 1) {
      value.data = emit_packed(*open);
    } else if (open->residual == kNoSlot && !open->relu) {
      value.data = emit_grouped(*open);
    } else {
      value.data =
          OpenElementwise{.feats = emit_grouped(*open),
                          .residual = open->residual,
                          .activation = {open->relu ? ActivationKind::relu : ActivationKind::none}};
    }
  }
  if (const auto* const open = std::get_if<OpenElementwise>(&value.data)) {
    const int scale = open->norm ? constant(open->norm->weight) : -1;
    const int shift = open->norm ? constant(open->norm->bias) : -1;
    const Slot result =
        emit(StepKind::layer, {open->feats, open->residual}, [=, step = *open](const Frame& frame) {
          return elementwise(frame.ctx, frame.get<Array>(step.feats),
                             {frame.constant(scale), frame.constant(shift),
                              frame.array(step.residual), step.activation});
        });
    derivations[result] = *open;
    value.data = result;
  }
  if (const auto* const open = std::get_if<OpenTrainingNorm>(&value.data)) {
    value.data = emit_training_norm(*open);
  }
  program.steps.back().origin = value.origin;
  return std::get<Slot>(value.data);
}

int Builder::constant(const Array& array) {
  if (!array.defined()) return -1;
  program.constants.push_back(array);
  return static_cast<int>(program.constants.size()) - 1;
}

Value Builder::target(const Cells& cells) {
  const Slot zeros = emit(StepKind::layer, {cells.slot}, [=](const Frame& frame) {
    return frame.ctx.zeros({frame.get<CoordinateSet>(cells.slot).rows(), 1}, frame.dtype);
  });
  return {PortKind::sparse, 1, cells, zeros};
}

void Builder::add_level(const Cells& fine, const Cells& coarse) {
  const auto finer = std::ranges::find(program.levels, fine.slot, &Level::cells);
  if (finer == program.levels.end()) return;
  Level level = *finer;
  level.cells = coarse.slot;
  for (int axis = 0; axis < fine.dims(); ++axis) {
    level.stride[axis] *= coarse.stride[axis] / fine.stride[axis];
  }
  program.levels.push_back(level);
}

std::pair<Cells, Slot> Builder::joined(const std::vector<Cells>& operands, Join join) {
  std::vector<Slot> reads(operands.size());
  std::ranges::transform(operands, reads.begin(), &Cells::slot);
  const auto [entry, is_new] = joined_.try_emplace({reads, join});
  if (!is_new) return entry->second;
  const Slot maps = emit(StepKind::cells, reads, [=](const Frame& frame) {
    std::vector<CoordinateSet> sets;
    sets.reserve(reads.size());
    for (const Slot slot : reads) sets.push_back(frame.get<CoordinateSet>(slot));
    return join_sets(frame.ctx, sets, join);
  });
  Cells cells = join == Join::right ? operands.back() : operands.front();
  if (join == Join::inner || join == Join::outer) {
    cells.slot = emit(StepKind::cells, {maps},
                      [=](const Frame& frame) { return frame.get<JoinedSets>(maps).set; });
  }
  return entry->second = {cells, maps};
}

std::optional<std::pair<Slot, std::size_t>> Builder::join_between(const Cells& operand,
                                                                  const Cells& cells) const {
  for (const auto& [key, made] : joined_) {
    const auto place = std::ranges::find(key.first, operand.slot);
    if (made.first.slot == cells.slot && place != key.first.end()) {
      return std::pair(made.second, static_cast<std::size_t>(place - key.first.begin()));
    }
  }
  return {};
}

Link Builder::emit_with_new_cells(bool to_finer, const Cells& input, const KernelSpec& spec,
                                  const Axes& output_stride) {
  const Link link{new_slot(), {new_slot(), output_stride}};
  program.steps.push_back(
      {StepKind::relation, {input.slot}, {link.relation, link.output.slot}, [=](Frame& frame) {
         KernelRelation relation =
             relation_to_new_cells(frame, to_finer, frame.get<CoordinateSet>(input.slot), spec,
                                   {.capacity = frame.capacity(link.output.slot)});
         frame.slots[link.output.slot] = relation.output();
         frame.slots[link.relation] = std::move(relation);
       }});
  return link;
}

Link Builder::forward(const Cells& fine, const KernelSpec& spec) {
  if (spec.stride.all_equal(1)) return onto(fine, fine, spec);
  if (const auto known = parents_.find({fine.slot, spec.stride}); known != parents_.end()) {
    return onto(fine, known->second, spec);
  }
  const Axes stride = stride_across(fine.stride, spec.stride, /*to_finer=*/false, "conv");
  const Link link = emit_with_new_cells(/*to_finer=*/false, fine, spec, stride);
  parents_[{fine.slot, spec.stride}] = link.output;
  add_level(fine, link.output);
  onto_[{fine.slot, link.output.slot, spec}] = link.relation;
  return link;
}

Link Builder::onto(const Cells& fine, const Cells& coarse, const KernelSpec& spec) {
  const auto [entry, is_new] = onto_.try_emplace({fine.slot, coarse.slot, spec});
  if (is_new) {
    const bool submanifold = fine.slot == coarse.slot && is_submanifold(spec);
    entry->second = emit(StepKind::relation, {fine.slot, coarse.slot}, [=](const Frame& frame) {
      const auto& input = frame.get<CoordinateSet>(fine.slot);
      const auto& target = frame.get<CoordinateSet>(coarse.slot);
      if (const CoordinateManager* const manager = frame.manager) {
        const CoordinateMapKey key = manager->insert(input);
        return submanifold
                   ? manager->submanifold_kernel_relation(frame.ctx, key, spec)
                   : manager->target_kernel_relation(frame.ctx, key, manager->insert(target), spec);
      }
      return submanifold ? build_submanifold_kernel_relation(frame.ctx, input, spec)
                         : build_target_kernel_relation(frame.ctx, input, target, spec);
    });
  }
  return {entry->second, coarse};
}

Link Builder::transposed(const Cells& coarse, const KernelSpec& spec) {
  const Axes stride =
      stride_across(coarse.stride, spec.stride, /*to_finer=*/true, "conv_transpose");
  const auto [entry, is_new] = transposed_.try_emplace({coarse.slot, spec});
  if (is_new) {
    entry->second = emit_with_new_cells(/*to_finer=*/true, coarse, spec, stride);
  }
  return entry->second;
}

Link Builder::back_onto(const Cells& coarse, const Cells& fine, const KernelSpec& spec) {
  const auto known = transposed_.find({coarse.slot, spec});
  if (known != transposed_.end() && known->second.output.slot == fine.slot) return known->second;
  return {onto(fine, coarse, spec).relation, fine, /*transposed=*/true};
}

}  // namespace voxlace::model
