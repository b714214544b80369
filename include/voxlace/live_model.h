#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "voxlace/manager.h"
#include "voxlace/model.h"

namespace voxlace {

/// A model that runs inside a framework's network, which keeps the weights and may change them.
///
/// A port of the kind `sparse` is a coordinate set alone. Its features are another port.
class LiveModel {
 public:
  using Value = std::variant<Array, CoordinateSet>;

  /// As `Model::from_graph`, but the graph may also name `lent` arrays. Each run reads those where
  /// they lie, so the caller must know that they are still there. Layers' weights among them must
  /// be on the device of the run.
  LiveModel(std::string_view graph, const io::NamedArrays& weights, const io::NamedArrays& lent,
            DType dtype);

  [[nodiscard]] const ModelInfo& info() const { return model_.info(); }

  /// Inputs and results are in the order of the ports. Relations are sought and left in `manager`.
  /// A result may be on the host, and may be a view of an input, a weight or another result.
  [[nodiscard]] std::vector<Value> run(const Context& ctx, std::span<const Value> inputs,
                                       const std::optional<CoordinateManager>& manager) const;

 private:
  Model model_;
};

}  // namespace voxlace
