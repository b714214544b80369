#pragma once

#include <memory>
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
/// A port of the kind `sparse` is a coordinate set alone. Its features are another port. To train,
/// the graph has a `backward`, whose `results` name outputs and `sources` inputs and lent arrays.
class LiveModel {
 public:
  using Value = std::variant<Array, CoordinateSet>;

  /// What a run keeps for its backward pass.
  class Tape {
    friend class LiveModel;
    std::shared_ptr<void> slots_;
  };

  /// As `Model::from_graph`, but the graph may also name `lent` arrays. Each run reads those where
  /// they lie, so the caller must know that they are still there. Layers' weights among them must
  /// be on the device of the run.
  LiveModel(std::string_view graph, const io::NamedArrays& weights, const io::NamedArrays& lent,
            DType dtype);

  /// Inputs and results are in the order of the ports. Relations are sought and left in `manager`.
  /// A result may be on the host, and may be a view of an input, a weight or another result.
  [[nodiscard]] std::vector<Value> run(const Context& ctx, std::span<const Value> inputs,
                                       const std::optional<CoordinateManager>& manager,
                                       Tape* tape = nullptr) const;

  /// From the gradient of each of the `results` to that of each of the `sources`. One that is not
  /// defined was not asked for. A layer's is (K, C_in, C_out). If no copy of the tape is left,
  /// its values are freed on the way.
  [[nodiscard]] std::vector<Array> backward(const Context& ctx, Tape tape,
                                            std::span<const Array> grads) const;

 private:
  Model model_;
};

}  // namespace voxlace
