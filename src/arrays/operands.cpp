#include "arrays/operands.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

namespace voxlace::arrays {
namespace {

template <class T>
Array scalar_as(T value, DType dtype) {
  return copy_on(Workspace(Context()), Context(), Array::borrow(&value, {}), dtype);
}

}  // namespace

bool is_supported(DType dtype) {
  return is_float(dtype) || dtype == DType::uint8 || dtype == DType::int32 || dtype == DType::int64;
}

void check_axis(const Array& x, int axis) {
  if (axis >= x.rank()) refuse("an array of shape ", x.shape(), " has no axis ", axis);
}

std::int64_t product(const Shape& shape, int first, int last) {
  return std::accumulate(shape.begin() + first, shape.begin() + last, std::int64_t{1},
                         std::multiplies());
}

Array view_of(const Array& x, const Shape& shape, const Shape& strides) {
  return {x.address(), x.dtype(), shape, x.device(), x.owner(), strides};
}

DType common_type(std::span<const Array> operands) {
  const auto standing = [](const Array& x) { return std::pair(is_float(x.dtype()), x.rank() > 0); };
  const Array& leader = *std::ranges::max_element(operands, {}, standing);
  DType common = leader.dtype();
  for (const Array& operand : operands) {
    const DType dtype = operand.dtype();
    if (standing(operand) != standing(leader) || dtype == common) continue;
    if (is_half(dtype) && is_half(common)) common = DType::float32;
    if (size_of(dtype) > size_of(common)) common = dtype;
  }
  return common;
}

Array scalar(std::int64_t value, DType dtype) { return scalar_as(value, dtype); }

Array real_scalar(double value, DType dtype) { return scalar_as(value, dtype); }

Array size(const Array& x, int axis) {
  check_axis(x, axis);
  return scalar(x.shape()[axis]);
}

std::int64_t only_integer(Workspace& space, const Array& x) {
  if (!is_integer(x.dtype()) || x.size() != 1) {
    refuse("a size must be one integer, but is ", x.dtype(), " of shape ", x.shape());
  }
  return to_vector<std::int64_t>(space.ctx(), cast(space, x, DType::int64))[0];
}

Array moved_to(const Context& ctx, const Array& x) {
  if (x.device() == ctx.device()) return x;
  Shape distinct = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.strides()[axis] == 0) distinct[axis] = std::min<std::int64_t>(distinct[axis], 1);
  }
  const Array moved = to_device(ctx, view_of(x, distinct, x.strides()));
  Shape strides = moved.strides();
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.strides()[axis] == 0) strides[axis] = 0;
  }
  return view_of(moved, x.shape(), strides);
}

Array packed_on(const Workspace& space, const Context& ctx, const Array& x, DType dtype) {
  return x.is_packed() && x.dtype() == dtype ? to_device(ctx, x) : copy_on(space, ctx, x, dtype);
}

Array flags_on(Workspace& space, const Context& ctx, const Array& x) {
  const Array flags =
      x.dtype() == DType::uint8 ? x : elementwise(space, Function::ne, {{x, scalar(0, x.dtype())}});
  return packed_on(space, ctx, flags, DType::uint8);
}

}  // namespace voxlace::arrays
