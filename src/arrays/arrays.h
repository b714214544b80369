#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "arrays/workspace.h"
#include "backends/array_math.h"

// General array operators, as docs/model-format.md defines them. Operands have any strides, may be
// empty, and are on the host or the workspace's device. No operand is written to, and a result may
// be a view of one. None waits for the device unless it says so.

namespace voxlace::arrays {

/// uint8, int32, int64 and the float types.
[[nodiscard]] bool is_supported(DType dtype);

/// A 0-d array on the host.
[[nodiscard]] Array scalar(std::int64_t value, DType dtype = DType::int64);
[[nodiscard]] Array real_scalar(double value, DType dtype);

/// The extent of an axis, as such an int64.
[[nodiscard]] Array size(const Array& x, int axis);
/// The value of an array of one integer. Waits if it is on a GPU.
[[nodiscard]] std::int64_t only_integer(Workspace& space, const Array& x);

/// A packed copy of `x` that nothing else holds.
[[nodiscard]] Array copy_on(const Workspace& space, const Context& ctx, const Array& x,
                            DType dtype);
/// `x` itself if it is packed, of that type and on the context's device; else such a copy.
[[nodiscard]] Array packed_on(const Workspace& space, const Context& ctx, const Array& x,
                              DType dtype);

/// One extent may be -1.
[[nodiscard]] Array reshape(Workspace& space, const Array& x, Shape shape);
[[nodiscard]] Array expand(const Workspace& space, const Array& x, const Shape& shape);
[[nodiscard]] Array permute(const Array& x, const Shape& axes);
[[nodiscard]] Array slice(const Array& x, int axis, std::int64_t start, std::int64_t stop,
                          std::int64_t step);
[[nodiscard]] Array concat(Workspace& space, std::span<const Array> parts, int axis);

[[nodiscard]] int arity_of(Function function);
[[nodiscard]] Array elementwise(Workspace& space, Function function,
                                std::span<const Array> operands);
[[nodiscard]] Array cast(Workspace& space, const Array& x, DType dtype);
[[nodiscard]] Array arange(Workspace& space, const Shape& shape);

[[nodiscard]] Array reduce(Workspace& space, Combiner combiner, const Array& x, int axis);
/// Where the `max` or `min` is.
[[nodiscard]] Array find_winners(Workspace& space, Combiner combiner, const Array& x, int axis);
[[nodiscard]] Array scan(Workspace& space, Combiner combiner, const Array& x, int axis);
[[nodiscard]] Array matmul(Workspace& space, const Array& lhs, const Array& rhs);

[[nodiscard]] Array argsort(Workspace& space, const Array& x, int axis, bool descending);
/// Waits for the device.
[[nodiscard]] Array nonzero(Workspace& space, const Array& x);
[[nodiscard]] Array searchsorted(Workspace& space, const Array& sorted, const Array& queries,
                                 bool right);

// These four report bad values through `Workspace::watch`.

[[nodiscard]] Array take(Workspace& space, const Array& x, const Array& index);
[[nodiscard]] Array scatter(Workspace& space, Combiner combiner, const Array& base,
                            const Array& index, const Array& values);
/// Integers as another type, which they must fit.
[[nodiscard]] Array narrow(Workspace& space, const Array& x, DType dtype);
/// Requires every element to be non-zero.
void check(Workspace& space, const Array& x, const std::string& message);

}  // namespace voxlace::arrays
