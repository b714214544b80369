#pragma once

#include <span>

#include "arrays/arrays.h"

// What the array operators share in preparing their operands.

namespace voxlace::arrays {

template <class E = ValueError, class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  fail<E>("model", parts...);
}

void check_axis(const Array& x, int axis);

/// The product of the extents from axis `first` to before `last`.
[[nodiscard]] std::int64_t product(const Shape& shape, int first, int last);

/// The same memory, seen with other extents and strides.
[[nodiscard]] Array view_of(const Array& x, const Shape& shape, const Shape& strides);

/// `expand`, for a shape whose size has been checked.
[[nodiscard]] Array broadcast(const Array& x, const Shape& shape);

/// PyTorch's rule: floats outrank integers, and among either, arrays outrank 0-d values.
[[nodiscard]] DType common_type(std::span<const Array> operands);

/// `x` on the context's device. What it only repeats is transferred once.
[[nodiscard]] Array moved_to(const Context& ctx, const Array& x);

/// Packed uint8, which is zero where `x` is.
[[nodiscard]] Array flags_on(Workspace& space, const Context& ctx, const Array& x);

}  // namespace voxlace::arrays
