#include <algorithm>
#include <array>

#include "arrays/operands.h"

namespace voxlace::arrays {
namespace {

bool is_among(Function function, Function first, Function last) {
  return function >= first && function <= last;
}

Shape common_shape(std::span<const Array> operands) {
  Shape shape = std::ranges::max_element(operands, {}, &Array::rank)->shape();
  for (const Array& operand : operands) {
    for (int own = 0; own < operand.rank(); ++own) {
      std::int64_t& extent = shape[shape.size() - operand.rank() + own];
      if (extent == 1) extent = operand.shape()[own];
      if (extent != operand.shape()[own] && operand.shape()[own] != 1) {
        refuse("the shapes ", shape, " and ", operand.shape(), " cannot be broadcast together");
      }
    }
  }
  return shape;
}

/// `x` where the kernel can read it, which for a single value includes the host.
Array readable(const Context& ctx, const Array& x) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.shape()[axis] > 1 && x.strides()[axis] != 0) return moved_to(ctx, x);
  }
  return x;
}

}  // namespace

int arity_of(Function function) {
  return function == Function::where ? 3 : function >= Function::div ? 2 : 1;
}

Array elementwise(Workspace& space, Function function, std::span<const Array> operands) {
  const std::size_t conditions = function == Function::where ? 1 : 0;
  DType dtype = common_type(operands.subspan(conditions));
  if (is_among(function, Function::sqrt, Function::atan2) && !is_float(dtype)) {
    dtype = DType::float32;
  }
  if (is_among(function, Function::bit_and, Function::shift_right) && is_float(dtype)) {
    refuse<TypeError>("a bitwise function needs integers, but has ", dtype);
  }
  const Context& ctx = space.context_for(operands);
  Array out = space.empty(ctx, common_shape(operands), is_test(function) ? DType::uint8 : dtype);
  if (out.size() == 0) return out;

  std::array<Array, 3> ready;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    Array operand = operands[i];
    if (i < conditions) {
      if (operand.dtype() != DType::uint8) operand = flags_on(space, ctx, operand);
    } else if (is_half(dtype) && (operand.rank() > 0 || is_test(function))) {
      operand = cast(space, operand, dtype);  // Only a factor or the like keeps float32's digits.
    }
    ready[i] = broadcast(readable(ctx, operand), out.shape());
  }
  array_math_of(ctx).map(ctx, function, accumulator_of(dtype), {ready.data(), operands.size()},
                         out);
  return out;
}

Array copy_on(const Workspace& space, const Context& ctx, const Array& x, DType dtype) {
  Array out = space.empty(ctx, x.shape(), dtype);
  if (out.size() > 0) {
    array_math_of(ctx).map(ctx, Function::identity, accumulator_of(dtype), {{readable(ctx, x)}},
                           out);
  }
  return out;
}

Array cast(Workspace& space, const Array& x, DType dtype) {
  return x.dtype() == dtype ? x : copy_on(space, space.context_for({x}), x, dtype);
}

Array arange(Workspace& space, const Shape& shape) {
  space.check_size(shape, DType::int64);
  const Context& ctx = space.context_for(product(shape, 0, shape.size()));
  Array out = ctx.empty(shape, DType::int64);
  if (out.size() > 0) array_math_of(ctx).arange(ctx, out);
  return out;
}

}  // namespace voxlace::arrays
