// Operators that only rearrange elements.

#include <algorithm>
#include <optional>

#include "arrays/operands.h"

namespace voxlace::arrays {
namespace {

/// The strides with which `shape` lists the elements of `x`, which has some, in their order.
std::optional<Shape> strides_for(const Array& x, const Shape& shape) {
  Shape strides = shape;
  int source = x.rank();
  // The evenly spaced elements of `x` that have yet to be dealt out to new axes.
  std::int64_t left = 1;
  std::int64_t step = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    while (left % shape[axis] != 0) {
      if (x.shape()[--source] == 1) continue;
      if (left == 1) step = x.strides()[source];
      if (x.strides()[source] != left * step) return std::nullopt;
      left *= x.shape()[source];
    }
    strides[axis] = step;
    step *= shape[axis];
    left /= shape[axis];
  }
  return strides;
}

}  // namespace

Array reshape(Workspace& space, const Array& x, Shape shape) {
  const Shape asked = shape;
  const auto open = static_cast<int>(std::ranges::find(shape, -1) - shape.begin());
  if (open < shape.size()) shape[open] = 1;
  space.check_size(shape, DType::uint8);
  const std::int64_t given = product(shape, 0, shape.size());
  if (open < shape.size() && given > 0) shape[open] = x.size() / given;
  if (product(shape, 0, shape.size()) != x.size() || (open < shape.size() && given == 0)) {
    refuse("an array of shape ", x.shape(), " cannot take the shape ", asked);
  }
  if (x.is_packed()) return x.reshaped(shape);
  if (const std::optional strides = strides_for(x, shape)) return view_of(x, shape, *strides);
  return copy_on(space, space.context_for({x}), x, x.dtype()).reshaped(shape);
}

Array expand(const Workspace& space, const Array& x, const Shape& shape) {
  space.check_size(shape, x.dtype());
  return broadcast(x, shape);
}

Array broadcast(const Array& x, const Shape& shape) {
  const int added = shape.size() - x.rank();
  Shape strides;
  for (int axis = std::min(added, 0); axis < shape.size(); ++axis) {
    const int own = axis - added;
    if (axis < 0 || (own >= 0 && x.shape()[own] != 1 && x.shape()[own] != shape[axis])) {
      refuse("an array of shape ", x.shape(), " cannot be broadcast to ", shape);
    }
    strides.push_back(own >= 0 && x.shape()[own] != 1 ? x.strides()[own] : 0);
  }
  return view_of(x, shape, strides);
}

Array permute(const Array& x, const Shape& axes) {
  Shape shape;
  Shape strides;
  for (int axis = 0; axis < std::max(x.rank(), axes.size()); ++axis) {
    if (axes.size() != x.rank() || std::ranges::count(axes, axis) != 1) {
      refuse(axes, " is no order of the axes of an array of shape ", x.shape());
    }
  }
  for (const std::int64_t axis : axes) {
    shape.push_back(x.shape()[static_cast<int>(axis)]);
    strides.push_back(x.strides()[static_cast<int>(axis)]);
  }
  return view_of(x, shape, strides);
}

Array slice(const Array& x, int axis, std::int64_t start, std::int64_t stop, std::int64_t step) {
  check_axis(x, axis);
  const auto within = [extent = x.shape()[axis]](std::int64_t bound) {
    return std::clamp<std::int64_t>(bound < 0 ? bound + extent : bound, 0, extent);
  };
  Array part = x.slice(axis, within(start), std::max(within(start), within(stop)));
  Shape shape = part.shape();
  Shape strides = part.strides();
  if (shape[axis] == 0) return part;
  shape[axis] = 1 + (shape[axis] - 1) / step;
  if (shape[axis] > 1) strides[axis] *= step;
  return view_of(part, shape, strides);
}

Array concat(Workspace& space, std::span<const Array> parts, int axis) {
  check_axis(parts[0], axis);
  Shape shape = parts[0].shape();
  std::int64_t total = 0;
  for (const Array& part : parts) {
    if (part.rank() == shape.size()) shape[axis] = part.shape()[axis];
    if (part.shape() != shape) {
      refuse("arrays of shapes ", parts[0].shape(), " and ", part.shape(),
             " cannot be joined along axis ", axis);
    }
    total += shape[axis];
  }
  shape[axis] = total;
  const Context& ctx = space.context_for(parts);
  Array out = space.empty(ctx, shape, common_type(parts));
  std::int64_t begin = 0;
  for (const Array& part : parts) {
    const std::int64_t end = begin + part.shape()[axis];
    copy_into(ctx, moved_to(ctx, cast(space, part, out.dtype())), out.slice(axis, begin, end));
    begin = end;
  }
  return out;
}

}  // namespace voxlace::arrays
