#include "model/ports.h"

#include <algorithm>
#include <utility>

#include "arrays/arrays.h"
#include "io/text.h"

namespace voxlace::model {
namespace {

template <class E, class... Parts>
[[noreturn]] void refuse(const Port& port, const Parts&... parts) {
  fail<E>("model", "input ", io::in_quotes(port.name), ' ', parts...);
}

template <class T, class Value>
const T& value_as(const Port& port, const Value& value, std::string_view kind) {
  if (!std::holds_alternative<T>(value)) refuse<TypeError>(port, "must be ", kind);
  return std::get<T>(value);
}

void check_columns(const Port& port, const Array& array, std::int64_t columns) {
  if (array.rank() != 2 || array.cols() == 0 || (columns > 0 && array.cols() != columns)) {
    refuse<ValueError>(port, "must have shape (N, ", columns > 0 ? std::to_string(columns) : "C",
                       "), but has ", array.shape());
  }
}

Array features_for(const Frame& frame, const Port& port, const Array& feats) {
  check_columns(port, feats, port.channels);
  if (!is_float(feats.dtype())) refuse<TypeError>(port, "must be float, but is ", feats.dtype());
  return packed(frame.ctx, to_device(frame.ctx, feats), frame.dtype);
}

Points points_for(const Context& ctx, const Port& port, Points points) {
  check_columns(port, points.positions, port.dims);
  for (Array* const array : {&points.positions, &points.batch_indices, &points.active_rows}) {
    if (array->defined() && array->device() != ctx.device()) *array = to_device(ctx, *array);
  }
  return points;
}

/// Integers of another type than `To` go through the host.
template <class To>
Array integers_as(const Context& ctx, const Port& port, const Array& array) {
  if (array.dtype() == dtype_of<To>()) return array;
  const Array given = to_host(ctx, array);
  Array converted = Context().empty(array.shape(), dtype_of<To>());
  visit_integer(given.dtype(), [&]<class T>() {
    std::ranges::transform(given.span<T>(), converted.data<To>(), [&](T value) {
      if (!std::in_range<To>(value))
        refuse<ValueError>(port, "has ", +value, ", beyond ", dtype_of<To>());
      return static_cast<To>(value);
    });
  });
  return converted;
}

Array integers_for(const Context& ctx, const Port& port, const Array& array) {
  if (port.channels > 0) {
    check_columns(port, array, port.channels);
  } else if (array.rank() != 1) {
    refuse<ValueError>(port, "must have shape (N,), but has ", array.shape());
  }
  if (!is_integer(array.dtype()))
    refuse<TypeError>(port, "must be integers, but is ", array.dtype());
  return to_device(ctx, integers_as<std::int32_t>(ctx, port, array));
}

Array tensor_for(Frame& frame, const Port& port, Array array) {
  const auto fits = [](std::int64_t extent, std::int64_t wanted) {
    return wanted < 0 || extent == wanted;
  };
  if (!std::ranges::equal(array.shape(), port.shape, fits)) {
    std::vector<std::string> extents;
    for (const std::int64_t extent : port.shape) {
      extents.push_back(extent < 0 ? "any" : std::to_string(extent));
    }
    refuse<ValueError>(port, "must have shape (", io::joined(extents), "), but has ",
                       array.shape());
  }
  const Context& ctx = frame.ctx;
  if (array.device().is_cuda() && array.device() != ctx.device()) {
    refuse<ValueError>(port, "is on ", array.device(), ", but the model runs on ", ctx.device());
  }
  frame.arrays.check_size(array.shape(), array.dtype());
  DType dtype = port.dtype.value_or(array.dtype());
  if (is_integer(array.dtype())) {
    visit_among<std::uint8_t, std::int32_t, std::int64_t>(
        is_float(dtype) ? DType::int64 : dtype,
        [&]<class T>() { array = integers_as<T>(ctx, port, array); });
  } else if (!is_float(array.dtype()) || !is_float(dtype)) {
    refuse<TypeError>(port, "must be ", dtype, ", but is ", array.dtype());
  } else if (array.dtype() == DType::float64) {
    dtype = DType::float64;
  }
  // A single value is likely a size, so it stays on the host if it is there.
  return array.rank() == 0 ? arrays::cast(frame.arrays, array, dtype)
                           : arrays::packed_on(frame.arrays, ctx, array, dtype);
}

/// For a port that is neither points nor sparse.
Array array_for(Frame& frame, const Port& port, const Array& array) {
  if (port.kind == PortKind::integers) return integers_for(frame.ctx, port, array);
  return port.kind == PortKind::tensor ? tensor_for(frame, port, array)
                                       : features_for(frame, port, array);
}

/// The inputs' size sets the limit on that of an array.
void count_inputs(const ModelValues& inputs, arrays::Workspace& space) {
  for (const auto& [name, value] : inputs) {
    if (const auto* const tensor = std::get_if<SparseTensor>(&value)) {
      space.count_input(tensor->coords());
      space.count_input(tensor->feats());
    } else {
      const auto* const points = std::get_if<Points>(&value);
      space.count_input(points != nullptr ? points->positions : std::get<Array>(value));
    }
  }
}

/// Array operators give views, but the caller may write to a result.
Array result_at(const Program& program, const Frame& frame, Slot slot) {
  const auto& array = frame.get<Array>(slot);
  if (!program.has_tensors) return array;
  return array.owner().use_count() == 1
             ? arrays::packed_on(frame.arrays, frame.ctx, array, array.dtype())
             : arrays::copy_on(frame.arrays, frame.ctx, array, array.dtype());
}

CoordinateSet cells_for(const Context& ctx, const Port& port, const SparseTensor& tensor,
                        bool imposes_stride) {
  if (tensor.set().device() != ctx.device()) {
    refuse<ValueError>(port, "is on ", tensor.set().device(), ", but the model runs on ",
                       ctx.device());
  }
  const CoordinateSet& set = tensor.set();
  if (set.stride() == port.stride) return set;
  if (!imposes_stride || set.dims() != port.dims || !set.stride().all_equal(1)) {
    refuse<ValueError>(port, "must have ", port.dims, " dimensions and stride ", port.stride,
                       ", but has stride ", tensor.stride());
  }
  set.check(ctx);  // The new set knows nothing of its faults.
  return {ctx, set.coords(), {port.stride, set.is_padded() ? set.active_rows(ctx) : Array()}};
}

/// A result on an input's cells joins that input's manager. Any other gets a new one, so that the
/// caller's manager does not grow with every run.
CoordinateManager manager_for(const CoordinateSet& set, const ModelValues& inputs) {
  for (const auto& [name, value] : inputs) {
    const auto* const tensor = std::get_if<SparseTensor>(&value);
    if (tensor != nullptr && tensor->set() == set) return tensor->coord_manager();
  }
  return {};
}

void check_sets(const Context& ctx, const ModelValues& values) {
  for (const auto& [name, value] : values) {
    if (const auto* const tensor = std::get_if<SparseTensor>(&value)) tensor->set().check(ctx);
  }
}

void check_sets(const Context& ctx, std::span<const LiveModel::Value> values) {
  for (const LiveModel::Value& value : values) {
    if (const auto* const set = std::get_if<CoordinateSet>(&value)) set->check(ctx);
  }
}

/// A fault that is left unread makes floats NaN, but integers would look right.
bool could_hide_faults(const Program& program) {
  return program.has_tensors || std::ranges::any_of(program.info.outputs, [](const Port& port) {
           return port.kind == PortKind::labels || port.kind == PortKind::integers;
         });
}

}  // namespace

void bind_inputs(const Program& program, const ModelValues& inputs, Frame& frame) {
  const std::vector<Port>& ports = program.info.inputs;
  for (const auto& [name, value] : inputs) {
    if (std::ranges::find(ports, name, &Port::name) == ports.end()) {
      fail<ValueError>("model", "there is no input ", io::in_quotes(name));
    }
  }
  if (program.has_tensors) count_inputs(inputs, frame.arrays);
  for (std::size_t i = 0; i < ports.size(); ++i) {
    const Port& port = ports[i];
    const auto [data, cells, imposes_stride] = program.inputs[i];
    const auto given = inputs.find(port.name);
    if (given == inputs.end()) refuse<ValueError>(port, "is missing");
    const ModelValue& value = given->second;
    if (port.kind == PortKind::points) {
      frame.slots[data] = points_for(frame.ctx, port, value_as<Points>(port, value, "points"));
    } else if (port.kind == PortKind::sparse) {
      const auto& tensor = value_as<SparseTensor>(port, value, "a SparseTensor");
      frame.slots[cells] = cells_for(frame.ctx, port, tensor, imposes_stride);
      frame.slots[data] = features_for(frame, port, tensor.feats());
    } else {
      frame.slots[data] = array_for(frame, port, value_as<Array>(port, value, "an array"));
    }
  }
}

ModelValues collect_outputs(const Program& program, const ModelValues& inputs, const Frame& frame) {
  ModelValues outputs;
  for (std::size_t i = 0; i < program.outputs.size(); ++i) {
    const Slot data = program.outputs[i].data;
    const Slot cells = program.outputs[i].cells;
    const std::string& name = program.info.outputs[i].name;
    if (cells == kNoSlot) {
      outputs.emplace(name, result_at(program, frame, data));
    } else {
      const auto& set = frame.get<CoordinateSet>(cells);
      outputs.emplace(name,
                      SparseTensor(set, result_at(program, frame, data), manager_for(set, inputs)));
    }
  }
  if (could_hide_faults(program)) {
    check_sets(frame.ctx, inputs);
    check_sets(frame.ctx, outputs);
  }
  return outputs;
}

void bind_inputs(const Program& program, std::span<const LiveModel::Value> inputs, Frame& frame) {
  const std::vector<Port>& ports = program.info.inputs;
  if (inputs.size() != ports.size()) {
    fail<ValueError>("model", "takes ", ports.size(), " inputs, but got ", inputs.size());
  }
  for (std::size_t i = 0; i < ports.size(); ++i) {
    const Port& port = ports[i];
    if (port.kind != PortKind::sparse) {
      const auto& array = value_as<Array>(port, inputs[i], "an array");
      frame.arrays.count_input(array);
      frame.slots[program.inputs[i].data] = array_for(frame, port, array);
      continue;
    }
    const auto& set = value_as<CoordinateSet>(port, inputs[i], "a CoordinateSet");
    if (set.device() != frame.ctx.device() || set.stride() != port.stride) {
      refuse<ValueError>(port, "must have stride ", port.stride, " on ", frame.ctx.device(),
                         ", but has stride ", set.stride(), " on ", set.device());
    }
    frame.arrays.count_input(set.coords());
    frame.slots[program.inputs[i].cells] = set;
  }
}

std::vector<LiveModel::Value> collect_outputs(const Program& program,
                                              std::span<const LiveModel::Value> inputs,
                                              const Frame& frame) {
  std::vector<LiveModel::Value> outputs;
  for (const Binding& output : program.outputs) {
    if (output.data == kNoSlot) {
      outputs.emplace_back(frame.get<CoordinateSet>(output.cells));
    } else {
      outputs.emplace_back(frame.get<Array>(output.data));
    }
  }
  if (could_hide_faults(program)) {
    check_sets(frame.ctx, inputs);
    check_sets(frame.ctx, outputs);
  }
  return outputs;
}

}  // namespace voxlace::model
