#include "model/weights.h"

#include <array>

#include "model/program.h"

namespace voxlace::model {
namespace {

/// So few are still in the L2 cache when their layers run.
constexpr std::int64_t kMostValuesAtOnce = 4 << 20;

/// The deleter of a token that the views of one lent array share.
struct Lent {
  void operator()(void* token) const { delete static_cast<char*>(token); }
};

}  // namespace

Array as_lent(const Array& array) {
  return {array.address(),
          array.dtype(),
          array.shape(),
          array.device(),
          std::shared_ptr<void>(new char(), Lent()),
          array.strides()};
}

bool is_lent(const Array& array) { return std::get_deleter<Lent>(array.owner()) != nullptr; }

bool LayerWeights::has_lent() const {
  return is_lent(weight) || is_lent(bias) ||
         (norm && (is_lent(norm->weight) || is_lent(norm->bias) || is_lent(norm->mean) ||
                   is_lent(norm->var)));
}

UnpackedLayer LayerWeights::for_features(const Context& ctx, DType dtype) const {
  const auto typed = [&](const Array& array) {
    const bool fits = array.dtype() == dtype || array.dtype() == accumulator_of(dtype);
    return fits ? array : packed(ctx, array, accumulator_of(dtype));
  };
  return {typed(weight), typed(bias), norm.value_or(Norm())};
}

PackedWeight Packer::take(const Context& ctx, const DeviceWeights& weights, std::size_t index,
                          DType dtype) {
  if (const auto* const placed = std::get_if<PackedWeight>(&weights.layers[index])) return *placed;
  if (auto ready = ready_.extract(index)) return std::move(ready.mapped());
  const std::size_t end =
      index < weights.forward_layers ? weights.forward_layers : weights.layers.size();
  std::vector<UnpackedLayer> layers;
  std::int64_t room = ctx.device().is_cuda() ? kMostValuesAtOnce : 0;
  for (std::size_t next = index; next < end; ++next) {
    const auto* const lent = std::get_if<LayerWeights>(&weights.layers[next]);
    if (lent == nullptr || ready_.contains(next)) break;
    room -= lent->weight.size();
    if (room < 0 && next > index) break;
    layers.push_back(lent->for_features(ctx, dtype));
  }
  std::vector<PackedWeight> all = borrow_weights(ctx, layers, dtype);
  for (std::size_t i = 1; i < all.size(); ++i) ready_[index + i] = std::move(all[i]);
  return std::move(all.front());
}

DeviceWeights place_weights(const Context& ctx, const Program& program, DType dtype) {
  const auto place = [&](const Array& array) {
    return is_lent(array) ? array : to_device(ctx, packed(Context(), array, accumulator_of(dtype)));
  };
  DeviceWeights weights;
  weights.forward_layers = program.forward_layers.value_or(program.layers.size());
  for (const auto& [weight, bias, norm] : program.layers) {
    LayerWeights layer{place(weight), place(bias)};
    if (norm) {
      layer.norm = {place(norm->weight), place(norm->bias), place(norm->mean), place(norm->var),
                    norm->eps};
    }
    if (layer.has_lent()) {
      weights.layers.emplace_back(std::move(layer));
    } else {
      weights.layers.emplace_back(
          pack_weights(ctx, std::array{layer.for_features(ctx, dtype)}, dtype).front());
    }
  }
  for (const Array& constant : program.constants) weights.constants.push_back(place(constant));
  for (const auto& [name, array] : program.arrays) {
    weights.arrays[name] = is_lent(array) ? array : to_device(ctx, array);
  }
  return weights;
}

}  // namespace voxlace::model
