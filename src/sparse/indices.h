#pragma once

#include "backends/sparse_kernels.h"
#include "core/checks.h"

namespace voxlace::sparse {

[[nodiscard]] inline const SparseKernels& kernels_of(const Context& ctx) {
  return backend_of(ctx).sparse;
}

/// Checks all but the indices' values, and packs the arrays.
[[nodiscard]] Indices checked(const Context& ctx, const Checks& check, const Indices& indices);

void check_index_dtype(const Checks& check, std::string_view name, DType dtype);
/// Left out, or int32 (kFaultWords,).
void check_fault_array(const Checks& check, const Array& faults);
/// `dtype` must hold every index below each of `sizes`.
void check_index_range(const Checks& check, DType dtype, const Shape& sizes);
void check_numbers(const Checks& check, std::string_view name, const Array& array);

[[nodiscard]] Array zeroed_result(const Context& ctx, const Shape& shape, DType dtype);
[[nodiscard]] Array full(const Context& ctx, const Shape& shape, std::int64_t value, DType dtype);
[[nodiscard]] Array no_faults(const Context& ctx);
[[nodiscard]] SparseFaultRecord read_faults(const Context& ctx, const Array& faults);

/// `array` itself if it is packed and has that index type, else such a copy.
[[nodiscard]] Array as_indices(const Context& ctx, const Array& array, DType dtype);

/// `shape` with another last axis.
[[nodiscard]] Shape with_last(Shape shape, std::int64_t size);

}  // namespace voxlace::sparse
