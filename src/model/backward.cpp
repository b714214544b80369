// A live model's backward pass. Each rule calls the operators that the front ends' rules call.
// In a run, a gradient that is not defined stands for one that nothing asked for.

#include "model/backward.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <set>

#include "arrays/arrays.h"
#include "voxlace/norm_training.h"

namespace voxlace::model {
namespace {

template <class... Cause>
[[noreturn]] void refuse(const Cause&... cause) {
  fail<ValueError>("model", "has no derivative for ", cause...);
}

/// A framework's allocator makes this one of its own arrays.
Array as_result(const Context& ctx, const Array& array) {
  Array copy = ctx.result(array.shape(), array.dtype());
  copy_into(ctx, array, copy);
  return copy;
}

class Backward {
 public:
  Backward(Builder& builder, const std::vector<std::variant<Slot, Array>>& sources)
      : builder_(builder), forward_(builder.program.steps), sources_(sources) {
    for (const auto& source : sources) {
      if (const auto* const slot = std::get_if<Slot>(&source)) {
        active_.insert(*slot);
      } else {
        weight_grads_[std::get<Array>(source).owner().get()] = kNoSlot;
      }
    }
    for (const Step& step : forward_) {
      if (is_active(step)) active_.insert(step.writes.begin(), step.writes.end());
    }
  }

  void add(const std::vector<Slot>& results) {
    Program& program = builder_.program;
    program.forward_layers = program.layers.size();
    for (const Slot result : results) {
      accumulate(result, program.seeds.emplace_back(builder_.new_slot()));
    }
    for (const Step& step : forward_ | std::views::reverse) {
      for (const Slot slot : step.writes) {
        if (!grads_.contains(slot)) continue;
        origin_ = step.origin.empty() ? "a step" : step.origin;
        const auto rule = builder_.derivations.find(slot);
        if (rule == builder_.derivations.end()) refuse(origin_);
        std::visit([&](const auto& how) { derive(how, slot, grads_[slot]); }, rule->second);
      }
    }
    for (const auto& source : sources_) program.gradients.push_back(gradient_of(source));
    for (Step& step : std::span(program.steps).subspan(forward_.size())) step.is_backward = true;
  }

 private:
  [[nodiscard]] bool is_wanted(const Array& array) const {
    return is_lent(array) && weight_grads_.contains(array.owner().get());
  }

  [[nodiscard]] bool is_active(const Step& step) const {
    if (step.kind == StepKind::relation) return false;
    if (std::ranges::any_of(step.reads, [&](Slot slot) { return active_.contains(slot); }))
      return true;
    const auto rule = builder_.derivations.find(step.writes.front());
    if (rule == builder_.derivations.end()) return false;
    if (const auto* const conv = std::get_if<OpenConvolution>(&rule->second)) {
      return is_wanted(conv->layer.weight) || is_wanted(conv->layer.bias);
    }
    const auto* const norm = std::get_if<OpenTrainingNorm>(&rule->second);
    return norm != nullptr && (is_wanted(norm->norm.weight) || is_wanted(norm->norm.bias));
  }

  [[nodiscard]] Slot gradient_of(const std::variant<Slot, Array>& source) {
    const auto* const input = std::get_if<Slot>(&source);
    if (input != nullptr && grads_.contains(*input)) {
      return after(grads_[*input], {},
                   [](Frame& frame, const Array& grad) { return as_result(frame.ctx, grad); });
    }
    const Slot slot =
        input != nullptr ? kNoSlot : weight_grads_[std::get<Array>(source).owner().get()];
    if (slot == kNoSlot) refuse("one of its parameters or inputs");
    return slot;
  }

  /// A step that gives `compute(frame, gradient)`, if the gradient in the slot `grad` is defined.
  template <class Compute>
  Slot after(Slot grad, std::vector<Slot> reads, const Compute& compute) {
    reads.push_back(grad);
    return builder_.emit(StepKind::layer, std::move(reads), [=](Frame& frame) {
      const Array given = frame.array(grad);
      return given.defined() ? compute(frame, given) : given;
    });
  }

  [[nodiscard]] Slot grad_so_far(Slot slot) const {
    const auto found = grads_.find(slot);
    return found == grads_.end() ? kNoSlot : found->second;
  }

  void accumulate(Slot slot, Slot grad) {
    if (!active_.contains(slot)) return;
    const Slot earlier = grad_so_far(slot);
    grads_[slot] = earlier == kNoSlot
                       ? grad
                       : builder_.emit(StepKind::layer, {earlier, grad}, [=](const Frame& frame) {
                           const Array a = frame.array(earlier);
                           const Array b = frame.array(grad);
                           if (!a.defined() || !b.defined()) return a.defined() ? a : b;
                           return elementwise(frame.ctx, a, {.residual = b});
                         });
  }

  /// The same values, so that they need not be kept, where one pass over what is kept gives them.
  Slot made_again(Slot slot) {
    const auto rule = builder_.derivations.find(slot);
    if (rule == builder_.derivations.end() || !active_.contains(slot)) return slot;
    if (const auto known = remade_.find(slot); known != remade_.end()) return known->second;
    if (const auto* const open = std::get_if<OpenTrainingNorm>(&rule->second)) {
      return remade_[slot] = builder_.emit(
                 StepKind::layer, {open->feats, open->factors}, [step = *open](const Frame& frame) {
                   return repeat_batch_norm(frame.ctx, frame.array(step.feats), step.norm,
                                            frame.array(step.factors));
                 });
    }
    const auto* const joined = std::get_if<Concatenation>(&rule->second);
    if (joined == nullptr) return slot;
    std::vector<Slot> parts;
    parts.reserve(joined->parts.size());
    for (const auto& [part, channels] : joined->parts) parts.push_back(made_again(part));
    return remade_[slot] = builder_.emit_concatenation(parts);
  }

  /// Back through the ReLU that gave `result`, if there is one, and into the residual.
  Slot through_epilogue(bool relu, Slot residual, Slot result, Slot grad) {
    if (relu) {
      grad = after(grad, {result}, [=](Frame& frame, const Array& given) {
        return relu_grad(frame.ctx, frame.array(result), given);
      });
    }
    accumulate(residual, grad);
    return grad;
  }

  void derive(const OpenConvolution& conv, Slot result, Slot grad) {
    const LayerWeights& layer = conv.layer;
    if (layer.norm) refuse("a norm or a scale with fixed factors, at ", origin_);
    if (!is_lent(layer.weight)) refuse("a layer whose weight is constant, at ", origin_);
    grad = through_epilogue(conv.relu, conv.residual, result, grad);
    // A part of a concatenation's gradient is a view, which two kernels would each copy.
    grad =
        after(grad, {}, [](Frame& frame, const Array& given) { return packed(frame.ctx, given); });
    if (is_wanted(layer.weight)) {
      const Slot feats = made_again(conv.feats);
      weight_grads_[layer.weight.owner().get()] =
          after(grad, {conv.link.relation, feats}, [=](Frame& frame, const Array& given) {
            const DType dtype =
                layer.weight.dtype() == frame.dtype ? frame.dtype : accumulator_of(frame.dtype);
            return convolve_weight_grad(frame.ctx, conv.link.in(frame), frame.array(feats), given,
                                        dtype);
          });
    }
    if (is_wanted(layer.bias)) {
      weight_grads_[layer.bias.owner().get()] =
          after(grad, {}, [](Frame& frame, const Array& given) {
            const Array wide = packed(frame.ctx, given, accumulator_of(frame.dtype));
            frame.arrays.count_input(wide);
            const Array sums = arrays::reduce(frame.arrays, Combiner::sum, wide, 0);
            return as_result(frame.ctx, to_device(frame.ctx, sums));
          });
    }
    if (!active_.contains(conv.feats)) return;
    // What other readers have given so far joins the kernel, as its residual.
    const Slot earlier = grad_so_far(conv.feats);
    const std::size_t transposed = builder_.program.layers.size();
    builder_.program.layers.push_back({layer.weight.swapaxes(1, 2), {}});
    grads_[conv.feats] =
        builder_.emit(StepKind::layer, {conv.link.relation, grad, earlier}, [=](Frame& frame) {
          const Array given = frame.array(grad);
          if (!given.defined()) return frame.array(earlier);
          return convolve(frame.ctx, conv.link.in(frame).T(), given, frame.layer(transposed),
                          {frame.array(earlier)});
        });
  }

  void derive(const OpenElementwise& rows, Slot result, Slot grad) {
    const ActivationKind kind = rows.activation.kind;
    if (rows.norm || (kind != ActivationKind::none && kind != ActivationKind::relu))
      refuse(origin_);
    accumulate(rows.feats,
               through_epilogue(kind == ActivationKind::relu, rows.residual, result, grad));
  }

  void derive(const OpenTrainingNorm& open, Slot /*result*/, Slot grad) {
    const std::array slots{builder_.new_slot(), builder_.new_slot(), builder_.new_slot()};
    builder_.program.steps.push_back(
        {StepKind::layer,
         {open.feats, open.factors, grad},
         {slots.begin(), slots.end()},
         [=](Frame& frame) {
           const Array given = frame.array(grad);
           const NormGrads grads =
               given.defined() ? batch_norm_grads(frame.ctx, frame.array(open.feats), open.norm,
                                                  frame.array(open.factors), given)
                               : NormGrads();
           frame.slots[slots[0]] = grads.feats;
           frame.slots[slots[1]] = grads.weight;
           frame.slots[slots[2]] = grads.bias;
         }});
    accumulate(open.feats, slots[0]);
    if (is_wanted(open.norm.weight)) weight_grads_[open.norm.weight.owner().get()] = slots[1];
    if (is_wanted(open.norm.bias)) weight_grads_[open.norm.bias.owner().get()] = slots[2];
  }

  void derive(const Concatenation& joined, Slot /*result*/, Slot grad) {
    std::int64_t end = 0;
    for (const auto& [part, channels] : joined.parts) {
      if (channels == 0) refuse(origin_);
      const std::int64_t begin = std::exchange(end, end + channels);
      accumulate(part, after(grad, {}, [begin, end](Frame&, const Array& given) {
                   return given.slice(1, begin, end);
                 }));
    }
  }

  void derive(const Conversion& conversion, Slot /*result*/, Slot grad) {
    accumulate(conversion.source, grad);
  }

  Builder& builder_;
  /// A copy, since the builder's steps grow.
  std::vector<Step> forward_;
  const std::vector<std::variant<Slot, Array>>& sources_;
  /// The slots whose values depend on a source.
  std::set<Slot> active_;
  std::map<Slot, Slot> grads_;
  std::map<Slot, Slot> remade_;
  /// By the owner of each lent array that is a source.
  std::map<const void*, Slot> weight_grads_;
  std::string origin_;
};

}  // namespace

void add_backward(Builder& builder, const std::vector<Slot>& results,
                  const std::vector<std::variant<Slot, Array>>& sources) {
  Backward(builder, sources).add(results);
}

}  // namespace voxlace::model
