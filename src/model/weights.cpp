#include "model/weights.h"

#include "model/program.h"

namespace voxlace::model {
namespace {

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

PackedWeight LayerWeights::pack(const Context& ctx, DType dtype) const {
  const auto typed = [&](const Array& array) {
    const bool fits = array.dtype() == dtype || array.dtype() == accumulator_of(dtype);
    return fits ? array : packed(ctx, array, accumulator_of(dtype));
  };
  return norm ? pack_weight(ctx, typed(weight), typed(bias), dtype, *norm)
              : pack_weight(ctx, typed(weight), typed(bias), dtype);
}

DeviceWeights place_weights(const Context& ctx, const Program& program, DType dtype) {
  const auto place = [&](const Array& array) {
    return is_lent(array) ? array : to_device(ctx, packed(Context(), array, accumulator_of(dtype)));
  };
  DeviceWeights weights;
  for (const auto& [weight, bias, norm] : program.layers) {
    LayerWeights layer{place(weight), place(bias)};
    if (norm) {
      layer.norm = {place(norm->weight), place(norm->bias), place(norm->mean), place(norm->var),
                    norm->eps};
    }
    if (layer.has_lent()) {
      weights.layers.emplace_back(std::move(layer));
    } else {
      weights.layers.emplace_back(layer.pack(ctx, dtype));
    }
  }
  for (const Array& constant : program.constants) weights.constants.push_back(place(constant));
  for (const auto& [name, array] : program.arrays) {
    weights.arrays[name] = is_lent(array) ? array : to_device(ctx, array);
  }
  return weights;
}

}  // namespace voxlace::model
