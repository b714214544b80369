#include <algorithm>

#include "sparse/operation.h"

namespace voxlace::sparse {
namespace {

template <auto Kernel>
Array over_rows(const Context& ctx, std::string_view where, const Compressed& pattern,
                const Array& values) {
  Operation call(ctx, where, pattern);
  call.check().floats("values", values);
  call.admit_values(values);
  const DType wide = accumulator_of(values.dtype());
  return call.new_values(values.dtype(), wide, [&](const Array& out) {
    backend_of(ctx).device.fill_bytes(ctx, out, 0);
    (kernels_of(ctx).rows.*Kernel)(ctx, call.rows().indptr, packed(ctx, call.values(values, wide)),
                                   out);
  });
}

void check_moved(const Checks& check, const Array& index, const Array& values) {
  check.dtype("index", index, DType::int32);
  check.that(index.rank() == 1, "index must have one axis, not shape ", index.shape());
  check_numbers(check, "values", values);
  check.that(values.rank() == 1 || values.rank() == 2,
             "values must have shape (nnz,) or (B, nnz), not ", values.shape());
}

/// (B, nnz), from a packed array.
Array as_batch(const Array& values) {
  return values.rank() == 2 ? values : values.reshaped({1, values.size()});
}

}  // namespace

Array row_softmax(const Context& ctx, const Compressed& pattern, const Array& values) {
  return over_rows<&SparseRowKernels::softmax>(ctx, "softmax", pattern, values);
}

Array row_totals(const Context& ctx, const Compressed& pattern, const Array& values) {
  return over_rows<&SparseRowKernels::totals>(ctx, "row_totals", pattern, values);
}

Array densify(const Context& ctx, const Compressed& pattern, const Array& values) {
  Operation call(ctx, "todense", pattern);
  call.admit_values(values);
  const Shape shape = call.result_shape(pattern.shape);
  const DType wide = accumulator_of(values.dtype());
  Array out = zeroed_result(ctx, shape, values.dtype());
  if (out.size() == 0) return out;
  const Array sums = wide == out.dtype() ? out : ctx.zeros(shape, wide);
  kernels_of(ctx).entries.densify(ctx, call.rows(), packed(ctx, call.values(values, wide)),
                                  call.batched(sums, 2));
  if (wide != out.dtype()) copy_into(ctx, sums, out);
  return call.finished(out);
}

Array values_at(const Context& ctx, const Compressed& pattern, const Array& dense) {
  Operation call(ctx, "fromdense", pattern);
  call.admit("the matrix", dense, pattern.shape);
  return call.new_values(dense.dtype(), dense.dtype(), [&](const Array& out) {
    kernels_of(ctx).entries.values_at(ctx, call.rows(), call.batched(dense, 2), out);
  });
}

Array take_values(const Context& ctx, const Array& index, const Array& values) {
  check_moved(Checks(ctx, "take_values"), index, values);
  Array out = ctx.result(with_last(values.shape(), index.size()), values.dtype());
  kernels_of(ctx).entries.take(ctx, packed(ctx, index), as_batch(packed(ctx, values)),
                               as_batch(out));
  return out;
}

Array sum_values(const Context& ctx, const Array& index, const Array& values, std::int64_t size,
                 bool is_distinct) {
  const Checks check(ctx, "sum_values");
  check_moved(check, index, values);
  check.shape("index", index, {values.shape().back()});
  check.row_count("the size of index", index.size());
  check.row_count("size", size);
  Array out = zeroed_result(ctx, with_last(values.shape(), size), values.dtype());
  kernels_of(ctx).entries.sum(ctx, packed(ctx, index), as_batch(packed(ctx, values)), is_distinct,
                              as_batch(out));
  return out;
}

Array resize_entries(const Context& ctx, const Array& array, std::int64_t size) {
  const Checks check(ctx, "resize_entries");
  check.array("the array", array);
  check.that(array.rank() > 0 && size >= 0, "shape ", array.shape(), " cannot end in ", size);
  Array out = zeroed_result(ctx, with_last(array.shape(), size), array.dtype());
  const int axis = array.rank() - 1;
  const std::int64_t kept = std::min(size, array.shape().back());
  copy_into(ctx, array.slice(axis, 0, kept), out.slice(axis, 0, kept));
  return out;
}

}  // namespace voxlace::sparse
