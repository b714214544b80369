#include "model/staged_inputs.h"

#include "backends/backend.h"

namespace voxlace::model {
namespace {

std::vector<Array> arrays_at(const Frame& frame, Slot slot) {
  if (const auto* points = std::get_if<Points>(&frame.slots[slot]))
    return {points->positions, points->batch_indices};
  if (const auto* set = std::get_if<CoordinateSet>(&frame.slots[slot])) return {set->coords()};
  return {frame.get<Array>(slot)};
}

Shape with_rows(Shape shape, std::int64_t rows) {
  shape[0] = rows;
  return shape;
}

bool has_room(const Array& copy, const Array& given, std::int64_t rows) {
  if (!copy.defined() || !given.defined()) return copy.defined() == given.defined();
  return given.dtype() == copy.dtype() && given.shape() == with_rows(copy.shape(), rows) &&
         rows <= copy.rows();
}

}  // namespace

std::int64_t rows_at(const Frame& frame, Slot slot) { return arrays_at(frame, slot)[0].rows(); }

StagedInputs::StagedInputs(const Context& ctx, const Program& program, const Frame& example,
                           const Capacities& capacities) {
  for (const Slot slot : program.input_slots()) {
    const auto* set = std::get_if<CoordinateSet>(&example.slots[slot]);
    Input input{slot, arrays_at(example, slot), ctx.zeros({1}, DType::int32),
                set != nullptr ? set->stride() : Axes(),
                std::holds_alternative<Points>(example.slots[slot])};
    for (Array& array : input.rows) {
      if (array.defined())
        array = ctx.zeros(with_rows(array.shape(), capacities.at(slot)), array.dtype());
    }
    inputs_.push_back(std::move(input));
  }
}

bool StagedInputs::take(const Frame& given) const {
  for (const Input& input : inputs_) {
    const std::vector<Array> arrays = arrays_at(given, input.slot);
    const auto rows = static_cast<std::int32_t>(arrays[0].rows());
    for (std::size_t i = 0; i < arrays.size(); ++i) {
      if (!has_room(input.rows[i], arrays[i], rows)) return false;
      if (arrays[i].defined()) copy_into(given.ctx, arrays[i], input.rows[i].slice(0, 0, rows));
    }
    if (input.is_points || !input.stride.empty())
      backend_of(given.ctx).device.transfer(given.ctx, Array::borrow(&rows, {1}), input.count);
  }
  return true;
}

void StagedInputs::bind(Frame& frame) const {
  for (const Input& input : inputs_) {
    if (input.is_points) {
      frame.slots[input.slot] = Points{input.rows[0], input.rows[1], input.count};
    } else if (!input.stride.empty()) {
      frame.slots[input.slot] =
          CoordinateSet(frame.ctx, input.rows[0], {input.stride, input.count, /*wait=*/false});
    } else {
      frame.slots[input.slot] = input.rows[0];
    }
  }
}

}  // namespace voxlace::model
