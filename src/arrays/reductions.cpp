// Operators that combine the elements along an axis.

#include <algorithm>

#include "arrays/operands.h"

namespace voxlace::arrays {
namespace {

/// `x` as packed (A, K, B), where K is the extent of `axis`.
Array around_axis(const Workspace& space, const Context& ctx, const Array& x, int axis,
                  DType dtype) {
  const Shape& shape = x.shape();
  return packed_on(space, ctx, x, accumulator_of(dtype))
      .reshaped({product(shape, 0, axis), shape[axis], product(shape, axis + 1, x.rank())});
}

bool is_arithmetic(Combiner combiner) {
  return combiner == Combiner::sum || combiner == Combiner::prod;
}

DType result_type(Combiner combiner, DType dtype) {
  return is_arithmetic(combiner) && is_integer(dtype) ? DType::int64 : dtype;
}

Array reduce_axis(Workspace& space, Combiner combiner, const Array& x, int axis,
                  bool gives_positions) {
  check_axis(x, axis);
  Shape shape;
  for (int i = 0; i < x.rank(); ++i) {
    if (i != axis) shape.push_back(x.shape()[i]);
  }
  const DType dtype = result_type(combiner, x.dtype());
  const DType out_dtype = gives_positions ? DType::int64 : dtype;
  if (x.shape()[axis] == 0 && !is_arithmetic(combiner)) {
    refuse("axis ", axis, " of an array of shape ", x.shape(), " has no greatest or least value");
  }
  if (x.size() == 0) {
    return expand(space, scalar(combiner == Combiner::prod ? 1 : 0, out_dtype), shape);
  }
  space.check_size(shape, out_dtype);
  const Context& ctx = space.context_for({x});
  const Reduced reduced = array_math_of(ctx).reduce(
      ctx, combiner, around_axis(space, ctx, x, axis, dtype), gives_positions);
  const Array& result = gives_positions ? reduced.positions : reduced.values;
  return packed_on(space, ctx, result.reshaped(shape), out_dtype);
}

}  // namespace

Array reduce(Workspace& space, Combiner combiner, const Array& x, int axis) {
  return reduce_axis(space, combiner, x, axis, /*gives_positions=*/false);
}

Array find_winners(Workspace& space, Combiner combiner, const Array& x, int axis) {
  return reduce_axis(space, combiner, x, axis, /*gives_positions=*/true);
}

Array scan(Workspace& space, Combiner combiner, const Array& x, int axis) {
  check_axis(x, axis);
  const Context& ctx = space.context_for({x});
  const DType dtype = result_type(combiner, x.dtype());
  const Array values = around_axis(space, ctx, x, axis, dtype);
  const Array out = ctx.empty(values.shape(), values.dtype());
  if (out.size() > 0) array_math_of(ctx).scan(ctx, combiner, values, out);
  return packed_on(space, ctx, out.reshaped(x.shape()), dtype);
}

Array matmul(Workspace& space, const Array& lhs, const Array& rhs) {
  const int leading = lhs.rank() - 2;
  if (leading < 0 || rhs.rank() != lhs.rank() || lhs.shape().back() != rhs.shape()[leading] ||
      !std::equal(lhs.shape().begin(), lhs.shape().begin() + leading, rhs.shape().begin())) {
    refuse("a product needs the shapes (..., M, K) and (..., K, N), but has ", lhs.shape(), " and ",
           rhs.shape());
  }
  Shape shape = lhs.shape();
  shape[leading + 1] = rhs.shape().back();
  const Context& ctx = space.context_for({lhs, rhs});
  const DType dtype = common_type({{lhs, rhs}});
  const Array out = space.empty(ctx, shape, accumulator_of(dtype));
  if (out.size() > 0) {
    array_math_of(ctx).matmul(ctx, around_axis(space, ctx, lhs, leading, dtype),
                              around_axis(space, ctx, rhs, leading, dtype),
                              around_axis(space, ctx, out, leading, dtype));
  }
  return packed_on(space, ctx, out, dtype);
}

}  // namespace voxlace::arrays
