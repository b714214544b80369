#pragma once

#include <map>
#include <optional>
#include <variant>
#include <vector>

#include "voxlace/io.h"
#include "voxlace/layers.h"

// A program's parameters. Its own are placed on a device once. Lent ones belong to the caller, who
// may change their values between runs, so nothing may be computed from them before a run.

namespace voxlace::model {

/// A view that is marked as lent, as its own views will be. Their `owner` tells them from those of
/// any other array, and keeps no values alive.
[[nodiscard]] Array as_lent(const Array& array);
[[nodiscard]] bool is_lent(const Array& array);

/// As stored in the file: (K, C_in, C_out), and a bias that may not be defined.
struct LayerWeights {
  Array weight;
  Array bias;
  /// What follows the layer. It is folded in when the type of the features is known.
  std::optional<Norm> norm{};

  [[nodiscard]] bool has_lent() const;
  /// In types that suit features of `dtype`.
  [[nodiscard]] UnpackedLayer for_features(const Context& ctx, DType dtype) const;
};

/// A program's parameters on one device.
struct DeviceWeights {
  /// A layer that has a lent array is packed in each run.
  std::vector<std::variant<PackedWeight, LayerWeights>> layers;
  /// Those after them are transposes, for the backward pass.
  std::size_t forward_layers = 0;
  std::vector<Array> constants;
  io::NamedArrays arrays;
};

/// Packs lent layers during one run. A GPU takes the next few along, to spare their launches.
class Packer {
 public:
  [[nodiscard]] PackedWeight take(const Context& ctx, const DeviceWeights& weights,
                                  std::size_t index, DType dtype);

 private:
  std::map<std::size_t, PackedWeight> ready_;
};

struct Program;

/// For features of `dtype`. Does not wait.
[[nodiscard]] DeviceWeights place_weights(const Context& ctx, const Program& program, DType dtype);

}  // namespace voxlace::model
