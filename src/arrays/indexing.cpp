// Operators that find positions, and those that read or write at them.

#include <limits>

#include "arrays/operands.h"

namespace voxlace::arrays {
namespace {

void check_is_list(const Array& x, std::string_view name) {
  if (x.rank() != 1) refuse(name, " must have one axis, but has the shape ", x.shape());
}

/// A packed array as (N, C), where its first `axes` make N.
Array as_rows(const Array& x, int axes = 1) {
  return x.reshaped({product(x.shape(), 0, axes), product(x.shape(), axes, x.rank())});
}

/// The shape of `x[index]`.
Shape indexed_shape(const Array& x, const Array& index) {
  check_axis(x, 0);
  if (index.rank() + x.rank() - 1 > kMaxRank) {
    refuse("an index of shape ", index.shape(), " into ", x.shape(),
           " gives more axes than kMaxRank, ", kMaxRank);
  }
  Shape shape = index.shape();
  for (int axis = 1; axis < x.rank(); ++axis) shape.push_back(x.shape()[axis]);
  return shape;
}

/// int32 (M,).
Array rows_named(Workspace& space, const Context& ctx, const Array& index, std::int64_t count) {
  if (!is_integer(index.dtype())) {
    refuse<TypeError>("an index must hold integers, but is ", index.dtype());
  }
  Array rows = space.empty(ctx, {index.size()}, DType::int32);
  if (rows.size() == 0) return rows;
  const Array given = packed_on(space, ctx, index, index.dtype());
  space.watch(
      ctx, [&](Alarm alarm) { array_math_of(ctx).resolve(ctx, given, count, alarm, rows); },
      [count](std::int64_t value) {
        return "the index " + std::to_string(value) + " is out of range for " +
               std::to_string(count) + " rows";
      });
  return rows;
}

template <class T>
void require_range(Workspace& space, const Context& ctx, const Array& values, std::int64_t least,
                   std::function<std::string(std::int64_t)> describe) {
  if (values.size() == 0) return;
  space.watch(
      ctx,
      [&](Alarm alarm) {
        array_math_of(ctx).check_range(ctx, values, least, std::numeric_limits<T>::max(), alarm);
      },
      std::move(describe));
}

}  // namespace

Array argsort(Workspace& space, const Array& x, int axis, bool descending) {
  check_axis(x, axis);
  const Context& ctx = space.context_for({x});
  const int last = x.rank() - 1;
  const Array rows = x.swapaxes(axis, last);
  const Array order = space.empty(ctx, rows.shape(), DType::int64);
  if (order.size() > 0) {
    const Array values = packed_on(space, ctx, rows, accumulator_of(x.dtype()));
    array_math_of(ctx).argsort(ctx, as_rows(values, last), descending, as_rows(order, last));
  }
  return order.swapaxes(axis, last);
}

Array nonzero(Workspace& space, const Array& x) {
  check_is_list(x, "the array");
  space.check_size(x.shape(), DType::int64);
  const Context& ctx = space.context_for({x});
  if (x.size() == 0) return ctx.empty({0}, DType::int64);
  return array_math_of(ctx).nonzero(ctx, flags_on(space, ctx, x));
}

Array searchsorted(Workspace& space, const Array& sorted, const Array& queries, bool right) {
  check_is_list(sorted, "the sorted array");
  space.check_size(sorted.shape(), DType::int64);
  const Context& ctx = space.context_for({sorted, queries});
  const DType dtype = common_type({{sorted, queries}});
  const auto comparable = [&](const Array& x) {
    return packed_on(space, ctx, cast(space, x, dtype), accumulator_of(dtype));
  };
  Array out = space.empty(ctx, queries.shape(), DType::int64);
  if (out.size() > 0) {
    array_math_of(ctx).searchsorted(ctx, comparable(sorted), comparable(queries), right, out);
  }
  return out;
}

Array take(Workspace& space, const Array& x, const Array& index) {
  const Context& ctx = space.context_for({x, index});
  Array out = space.empty(ctx, indexed_shape(x, index), x.dtype());
  const Array rows = rows_named(space, ctx, index, x.rows());
  if (out.size() > 0) {
    array_math_of(ctx).take(ctx, as_rows(packed_on(space, ctx, x, x.dtype())), rows,
                            as_rows(out, index.rank()));
  }
  return out;
}

Array scatter(Workspace& space, Combiner combiner, const Array& base, const Array& index,
              const Array& values) {
  check_is_list(index, "the index");
  if (const Shape shape = indexed_shape(base, index); values.shape() != shape) {
    refuse("the values must have the shape ", shape, ", but have ", values.shape());
  }
  const Context& ctx = space.context_for({base, index, values});
  const Array rows = rows_named(space, ctx, index, base.rows());
  if (base.size() == 0 || rows.size() == 0) return base;
  const Array out = copy_on(space, ctx, base, accumulator_of(base.dtype()));
  array_math_of(ctx).scatter(ctx, combiner, rows,
                             as_rows(packed_on(space, ctx, values, out.dtype())), as_rows(out));
  return packed_on(space, ctx, out, base.dtype());
}

Array narrow(Workspace& space, const Array& x, DType dtype) {
  if (!is_integer(x.dtype())) refuse<TypeError>("needs integers, but has ", x.dtype());
  if (is_integer(dtype) && size_of(dtype) < size_of(x.dtype())) {
    const Context& ctx = space.context_for({x});
    visit_among<std::uint8_t, std::int32_t>(dtype, [&]<class T>() {
      require_range<T>(space, ctx, packed_on(space, ctx, x, x.dtype()),
                       std::numeric_limits<T>::min(), [dtype](std::int64_t value) {
                         return std::to_string(value) + " is beyond " + std::string(name_of(dtype));
                       });
    });
  }
  return cast(space, x, dtype);
}

void check(Workspace& space, const Array& x, const std::string& message) {
  const Context& ctx = space.context_for({x});
  require_range<std::uint8_t>(space, ctx, flags_on(space, ctx, x), 1,
                              [message](std::int64_t /*zero*/) { return message; });
}

}  // namespace voxlace::arrays
