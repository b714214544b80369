#include "model/ports.h"

#include <algorithm>
#include <utility>

#include "io/text.h"

namespace voxlace::model {
namespace {

template <class E, class... Parts>
[[noreturn]] void refuse(const Port& port, const Parts&... parts) {
  fail<E>("model", "input ", io::in_quotes(port.name), ' ', parts...);
}

template <class T>
const T& value_as(const Port& port, const ModelValue& value, std::string_view kind) {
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

Array integers_for(const Context& ctx, const Port& port, const Array& array) {
  if (port.channels > 0) {
    check_columns(port, array, port.channels);
  } else if (array.rank() != 1) {
    refuse<ValueError>(port, "must have shape (N,), but has ", array.shape());
  }
  if (!is_integer(array.dtype()))
    refuse<TypeError>(port, "must be integers, but is ", array.dtype());
  if (array.dtype() == DType::int32) return to_device(ctx, array);

  const Array wide = to_host(ctx, array);
  const Array narrow = Context().empty(array.shape(), DType::int32);
  visit_integer(wide.dtype(), [&]<class T>() {
    std::ranges::transform(wide.span<T>(), narrow.data<std::int32_t>(), [&](T value) {
      if (!std::in_range<std::int32_t>(value))
        refuse<ValueError>(port, "has ", +value, ", beyond int32");
      return static_cast<std::int32_t>(value);
    });
  });
  return to_device(ctx, narrow);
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

}  // namespace

void bind_inputs(const Program& program, const ModelValues& inputs, Frame& frame) {
  const std::vector<Port>& ports = program.info.inputs;
  for (const auto& [name, value] : inputs) {
    if (std::ranges::find(ports, name, &Port::name) == ports.end()) {
      fail<ValueError>("model", "there is no input ", io::in_quotes(name));
    }
  }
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
    } else if (port.kind == PortKind::integers) {
      frame.slots[data] = integers_for(frame.ctx, port, value_as<Array>(port, value, "an array"));
    } else {
      frame.slots[data] = features_for(frame, port, value_as<Array>(port, value, "an array"));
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
      outputs.emplace(name, frame.get<Array>(data));
    } else {
      const auto& set = frame.get<CoordinateSet>(cells);
      outputs.emplace(name, SparseTensor(set, frame.get<Array>(data), manager_for(set, inputs)));
    }
  }
  // A fault that is left unread makes floats NaN, but integers would look right.
  if (std::ranges::any_of(program.info.outputs, [](const Port& port) {
        return port.kind == PortKind::labels || port.kind == PortKind::integers;
      })) {
    check_sets(frame.ctx, inputs);
    check_sets(frame.ctx, outputs);
  }
  return outputs;
}

}  // namespace voxlace::model
