#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "voxlace/io.h"
#include "voxlace/voxelize.h"

namespace voxlace {

/// The version of the model file that this library writes, and the newest that it reads.
inline constexpr int kModelFormatVersion = 2;

/// Nodes in a model's graph, and likewise its inputs and outputs.
inline constexpr std::int64_t kMaxGraphNodes = std::int64_t{1} << 14;

enum class PortKind : std::uint8_t {
  points,    ///< Points
  sparse,    ///< a SparseTensor
  array,     ///< a float Array, (N, channels)
  labels,    ///< an int32 Array, (N,); outputs only
  integers,  ///< an integer Array, (N, channels), or (N,) if it has no channels
  tensor,    ///< an Array of any shape, and of uint8, int32, int64 or a float type
};

[[nodiscard]] std::string_view name_of(PortKind kind);

/// An input or output of a model.
struct Port {
  std::string name;
  PortKind kind = PortKind::array;
  /// For labels, the number of classes; 0 for points, and for features of any count.
  std::int64_t channels = 0;
  /// For points and sparse tensors.
  int dims = 0;
  /// For sparse tensors.
  Axes stride{};
  /// Whether an array or labels have a row for each input point, in the points' order.
  bool per_point = false;
  /// For an input of per-point features: the field of a point file that fills each channel.
  std::vector<std::string> fields{};
  /// For an input of the kind `tensor`: its type, and its shape with -1 for any extent.
  std::optional<DType> dtype{};
  Shape shape{};
};

/// What a model file says of itself.
struct ModelInfo {
  int format_version = kModelFormatVersion;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// The name of each label, if the model has any.
  std::vector<std::string> classes;
  /// Empty unless the model starts from points.
  PerAxis<double> voxel_size{};
  /// The voxels along each axis of the coarsest cells, if the model starts from points and has a
  /// stride of 8 or more. It then refuses a cloud that has no structure at that scale.
  Axes coarsest_stride{};
  /// How many nodes each operator has.
  std::map<std::string, std::int64_t> operators;
  std::int64_t parameters = 0;
  /// What a run builds and launches, once relations are shared and layers fused.
  std::int64_t relations = 0;
  std::int64_t layers = 0;
};

using ModelValue = std::variant<Array, Points, SparseTensor>;
using ModelValues = std::map<std::string, ModelValue, std::less<>>;

struct ModelOptions {
  /// The float type of the features between layers and in the results, however the weights are
  /// stored. Half types use a GPU's tensor cores.
  DType dtype = DType::float32;
  /// Pads each frame to the sizes of earlier ones, so that a GPU runs it as one CUDA graph. Results
  /// are the same; a run then waits for them, and threads take turns. Models with steps that must
  /// wait for the device are refused.
  bool replay = false;
};

/// A trained network. Copies share everything, and several threads may run one at once.
///
/// The first run on a device packs the weights for it and waits. A run waits for the device while
/// it builds the relations, then queues every layer and returns. Destroying the last copy waits for
/// the devices that it ran on.
class Model {
 public:
  /// Loads a model file, the built-in model of that name or a folder that mlx-lattice or
  /// torch-lattice exported, and checks all of it.
  explicit Model(const std::filesystem::path& source, const ModelOptions& options = {});

  /// The model of a JSON `graph` (docs/model-format.md) and the host `weights` that it names.
  [[nodiscard]] static Model from_graph(std::string_view graph, const io::NamedArrays& weights,
                                        const ModelOptions& options = {});

  /// The names of the models that are part of the library, such as "ground".
  [[nodiscard]] static std::vector<std::string_view> built_in();

  [[nodiscard]] const ModelInfo& info() const;
  [[nodiscard]] DType dtype() const;
  /// What `from_graph` would take to make this model.
  [[nodiscard]] const std::string& graph() const;
  [[nodiscard]] const io::NamedArrays& weights() const;

  /// Points and arrays may be on the host or on the context's device, and sparse tensors are on
  /// that device. So are the results. A point too far out for its voxel to fit int32 counts as not
  /// finite, unless most points are.
  [[nodiscard]] ModelValues run(const Context& ctx, const ModelValues& inputs) const;

  /// `run` for a model with one input and one output.
  [[nodiscard]] Array operator()(const Context& ctx, const Points& points) const;
  [[nodiscard]] SparseTensor operator()(const Context& ctx, const SparseTensor& x) const;

  void save(const std::filesystem::path& path) const;

 private:
  friend class LiveModel;
  struct State;
  explicit Model(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

}  // namespace voxlace
