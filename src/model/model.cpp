#include "voxlace/model.h"

#include <mutex>
#include <tuple>

#include "backends/backend.h"
#include "core/fork.h"
#include "model/model_file.h"
#include "model/ports.h"
#include "model/replay.h"
#include "voxlace/live_model.h"

namespace voxlace {
namespace {

/// What stays on a device between runs. It has a context of its own, since a caller's stream and
/// memory may end with the call.
struct Resident {
  Resident(const Context& caller, const model::Program& program, DType dtype)
      : ctx(caller.is_reference() ? Context::reference() : Context(caller.device())),
        pool(make_pool_allocator(caller.device())),
        weights(model::place_weights(ctx, program, dtype)),
        replayer(program, weights, dtype) {
    ctx.synchronize();  // any stream may read them from now on
  }

  Resident(const Resident&) = delete;
  Resident& operator=(const Resident&) = delete;

  /// Layers that read the weights may still be queued.
  ~Resident() { backend_of(ctx).device.drain(ctx.device()); }

  Context ctx;
  std::shared_ptr<Allocator> pool;
  model::DeviceWeights weights;
  model::Replayer replayer;
};

io::NamedArrays own_copy(const io::NamedArrays& weights) {
  const Context host;
  io::NamedArrays copies;
  for (const auto& [name, array] : weights) {
    copy_into(host, array, copies[name] = host.empty(array.shape(), array.dtype()));
  }
  return copies;
}

model::ModelFile live_file(std::string_view graph, const io::NamedArrays& weights,
                           const io::NamedArrays& lent) {
  model::ModelFile file{.graph = std::string(graph), .weights = own_copy(weights), .is_live = true};
  for (const auto& [name, array] : lent) file.weights[name] = model::as_lent(array);
  return file;
}

template <class Result>
Result run_single(const Model& model, const Context& ctx, const ModelValue& input) {
  const ModelInfo& info = model.info();
  if (info.inputs.size() != 1 || info.outputs.size() != 1) {
    fail<ValueError>("model", "it has ", info.inputs.size(), " inputs and ", info.outputs.size(),
                     " outputs; call run with their names");
  }
  if ((info.outputs[0].kind == PortKind::sparse) != std::is_same_v<Result, SparseTensor>) {
    fail<TypeError>("model", "its output is of the kind ", name_of(info.outputs[0].kind),
                    "; call run to get it");
  }
  return std::get<Result>(model.run(ctx, {{info.inputs[0].name, input}}).begin()->second);
}

}  // namespace

struct Model::State {
  State(model::ModelFile model_file, std::string_view where, const ModelOptions& options)
      : file(std::move(model_file)),
        program(model::compile(file, file.graph_path.empty() ? where : file.graph_path)),
        dtype(options.dtype),
        replays(options.replay) {
    if (!is_float(dtype)) fail<TypeError>("model", "dtype must be a float type, but is ", dtype);
    if (replays) model::check_replayable(program);
    program.info.format_version = file.version;
  }

  Resident& resident_on(const Context& ctx) {
    const std::tuple key(ctx.device().type, ctx.device().index, ctx.is_reference());
    const std::lock_guard lock(mutex);
    if (const auto known = residents.find(key); known != residents.end()) return *known->second;
    auto made = std::make_unique<Resident>(ctx, program, dtype);
    const ForkGuard guard;
    return *(residents[key] = std::move(made));
  }

  model::ModelFile file;
  model::Program program;
  DType dtype;
  bool replays;
  ForkSafeMutex mutex;
  std::map<std::tuple<DeviceType, int, bool>, std::unique_ptr<Resident>> residents;
};

std::string_view name_of(PortKind kind) {
  constexpr std::string_view kNames[] = {"points", "sparse",   "array",
                                         "labels", "integers", "tensor"};
  return kNames[static_cast<int>(kind)];
}

Model::Model(const std::filesystem::path& source, const ModelOptions& options)
    : state_(std::make_shared<State>(model::read_model_file(source), source.string(), options)) {}

Model Model::from_graph(std::string_view graph, const io::NamedArrays& weights,
                        const ModelOptions& options) {
  return Model(std::make_shared<State>(model::ModelFile{std::string(graph), own_copy(weights)},
                                       "model", options));
}

std::vector<std::string_view> Model::built_in() {
  std::vector<std::string_view> names;
  for (const model::BuiltInModel& model : model::built_in_models()) names.push_back(model.name);
  return names;
}

const ModelInfo& Model::info() const { return state_->program.info; }

DType Model::dtype() const { return state_->dtype; }

const std::string& Model::graph() const { return state_->file.graph; }

const io::NamedArrays& Model::weights() const { return state_->file.weights; }

ModelValues Model::run(const Context& ctx, const ModelValues& inputs) const {
  const model::Program& program = state_->program;
  Resident& resident = state_->resident_on(ctx);
  model::Frame frame{
      ctx.with_default_allocator(resident.pool), resident.weights, state_->dtype, {}};
  frame.slots.resize(program.slot_count);

  model::bind_inputs(program, inputs, frame);
  if (state_->replays) {
    resident.replayer.run(frame);
  } else {
    program.run(frame, [](model::Slot) {});
  }
  return model::collect_outputs(program, inputs, frame);
}

Array Model::operator()(const Context& ctx, const Points& points) const {
  return run_single<Array>(*this, ctx, points);
}

SparseTensor Model::operator()(const Context& ctx, const SparseTensor& x) const {
  return run_single<SparseTensor>(*this, ctx, x);
}

void Model::save(const std::filesystem::path& path) const {
  model::write_model_file(path, state_->file);
}

LiveModel::LiveModel(std::string_view graph, const io::NamedArrays& weights,
                     const io::NamedArrays& lent, DType dtype)
    : model_(std::make_shared<Model::State>(live_file(graph, weights, lent), "model",
                                            ModelOptions{.dtype = dtype})) {}

std::vector<LiveModel::Value> LiveModel::run(const Context& ctx, std::span<const Value> inputs,
                                             const std::optional<CoordinateManager>& manager,
                                             Tape* tape) const {
  Model::State& state = *model_.state_;
  const Resident& resident = state.resident_on(ctx);
  const Context pooled = ctx.with_default_allocator(resident.pool);
  model::Frame frame{pooled, resident.weights, state.dtype, model::Slots(state.program.slot_count)};
  frame.manager = manager ? &*manager : nullptr;
  model::bind_inputs(state.program, inputs, frame);
  state.program.run(frame, [](model::Slot) {});
  std::vector<Value> outputs = model::collect_outputs(state.program, inputs, frame);
  if (tape != nullptr)
    tape->slots_ = std::make_shared<model::Slots>(state.program.saved_from(frame));
  return outputs;
}

std::vector<Array> LiveModel::backward(const Context& ctx, Tape tape,
                                       std::span<const Array> grads) const {
  Model::State& state = *model_.state_;
  const model::Program& program = state.program;
  const auto saved = std::static_pointer_cast<model::Slots>(std::move(tape.slots_));
  if (saved == nullptr || std::ssize(*saved) != program.slot_count ||
      grads.size() != program.seeds.size()) {
    fail<ValueError>("model", "backward needs the tape of a run, and ", program.seeds.size(),
                     " gradients");
  }
  const Resident& resident = state.resident_on(ctx);
  const Context pooled = ctx.with_default_allocator(resident.pool);
  model::Frame frame{pooled, resident.weights, state.dtype,
                     saved.use_count() == 1 ? std::move(*saved) : model::Slots(*saved)};
  for (std::size_t i = 0; i < grads.size(); ++i) {
    frame.slots[program.seeds[i]] = packed(pooled, grads[i], state.dtype);
  }
  program.run(program.backward, frame, [](model::Slot) {});
  std::vector<Array> results;
  results.reserve(program.gradients.size());
  for (const model::Slot slot : program.gradients) results.push_back(frame.array(slot));
  return results;
}

}  // namespace voxlace
