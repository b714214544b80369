#include <algorithm>
#include <limits>

#include "core/arithmetic.h"
#include "sparse/indices.h"

namespace voxlace::sparse {
namespace {

DType index_dtype_for(std::int64_t cols, std::int64_t nnz) {
  return fits_int32(cols) && fits_int32(nnz) ? DType::int32 : DType::int64;
}

void check_indptr(const Checks& check, const Array& indptr) {
  check.array("indptr", indptr);
  check_index_dtype(check, "indptr", indptr.dtype());
  check.that(indptr.rank() == 1 && indptr.size() > 0, "indptr must have shape (m + 1,), not ",
             indptr.shape());
}

/// Zeroed arrays for a pattern of `entries`, (nnz,) or (B, nnz).
Indices blank_indices(const Context& ctx, Format format, const Shape& shape, const Shape& entries,
                      DType rows_dtype, DType cols_dtype, bool is_padded) {
  const bool is_csr = format == Format::csr;
  Indices out{format, zeroed_result(ctx, is_csr ? Shape{shape[0] + 1} : entries, rows_dtype),
              zeroed_result(ctx, entries, cols_dtype), shape};
  if (is_padded && !is_csr)
    out.active_nnz = zeroed_result(ctx, {out.items().value_or(1)}, rows_dtype);
  out.rows_ascend = true;
  return out;
}

}  // namespace

Array guard_indptr(const Context& ctx, const Array& indptr, const Array& faults, DType dtype) {
  const Checks check(ctx, "compress");
  check_indptr(check, indptr);
  check_index_dtype(check, "dtype", dtype);
  check_fault_array(check, faults);
  Array out = ctx.result(indptr.shape(), dtype);
  kernels_of(ctx).patterns.copy_indices(ctx, packed(ctx, indptr), packed(ctx, faults), out);
  return out;
}

Compressed compress(const Context& ctx, const Indices& indices, bool transposed) {
  const Checks check(ctx, "compress");
  const Indices given = checked(ctx, check, indices);
  const Shape shape = transposed ? Shape{given.shape[1], given.shape[0]} : given.shape;
  const std::int64_t items = given.items().value_or(1);
  const std::int64_t count = given.cols.size();
  const DType dtype = index_dtype_for(items * shape[1], count);
  if (given.format == Format::csr && !transposed) {
    return {.indptr = given.faults.defined() ? guard_indptr(ctx, given.rows, given.faults, dtype)
                                             : as_indices(ctx, given.rows, dtype),
            .indices = as_indices(ctx, given.cols, dtype),
            .faults = given.faults,
            .shape = shape};
  }
  check.row_count("the number of rows to sort by", items * shape[0]);
  check.row_count("the number of entries to sort", count);
  Compressed out{.indptr = ctx.result({items * shape[0] + 1}, dtype),
                 .indices = ctx.result({count}, dtype),
                 .perm = ctx.result(given.cols.shape(), DType::int32),
                 .faults = given.faults,
                 .shape = shape};
  kernels_of(ctx).patterns.compress(ctx, given, transposed, out);
  if (given.rows_ascend && !transposed && !given.items()) out.perm = {};
  return out;
}

Array row_order(const Context& ctx, const Array& indptr) {
  const Checks check(ctx, "row_order");
  check_indptr(check, indptr);
  check.row_count("the number of rows", indptr.size() - 1);
  Array out = ctx.result({indptr.size() - 1}, indptr.dtype());
  kernels_of(ctx).patterns.row_order(ctx, packed(ctx, indptr), out);
  return out;
}

Indices expand_rows(const Context& ctx, const Indices& csr) {
  const Checks check(ctx, "tocoo");
  check.that(csr.format == Format::csr, "the matrix must be a CSR");
  Indices out = checked(ctx, check, csr);
  const Array rows = ctx.result(out.cols.shape(), out.cols.dtype());
  kernels_of(ctx).patterns.expand_rows(ctx, out, rows);
  const std::int64_t height = out.shape[0];
  out.active_nnz =
      guard_indptr(ctx, out.rows.slice(0, height, height + 1), out.faults, out.rows.dtype());
  out.format = Format::coo;
  out.rows = rows;
  out.rows_ascend = true;
  return out;
}

MergedIndices merge_duplicates(const Context& ctx, const Indices& indices) {
  const Checks check(ctx, "sum_duplicates");
  const Indices given = checked(ctx, check, indices);
  check.row_count("the number of entries to sort", given.cols.size());
  MergedIndices out{blank_indices(ctx, given.format, given.shape, given.cols.shape(),
                                  given.rows.dtype(), given.cols.dtype(), true),
                    ctx.result({given.cols.size()}, DType::int32)};
  kernels_of(ctx).patterns.merge_duplicates(ctx, given, out);
  out.indices.faults = given.faults;
  return out;
}

Indices find_nonzeros(const Context& ctx, const Array& dense, Format format,
                      std::optional<std::int64_t> nnz, DType index_dtype) {
  const Checks check(ctx, "fromdense");
  check.array("the matrix", dense);
  const int rank = dense.rank();
  check.that(rank == 2 || rank == 3, "the matrix must have shape (m, n) or (B, m, n), not ",
             dense.shape());
  check_index_dtype(check, "index_dtype", index_dtype);
  check.that(nnz.value_or(0) >= 0, "nnz must not be negative, but is ", nnz.value_or(0));
  const Shape shape{dense.shape()[rank - 2], dense.shape()[rank - 1]};
  const std::int64_t items = rank == 3 ? dense.rows() : 1;
  check.row_count("the number of rows", items * shape[0]);

  const PatternKernels& kernels = kernels_of(ctx).patterns;
  const Array batch = packed(ctx, dense).reshaped({items, shape[0], shape[1]});
  const Array faults = no_faults(ctx);
  const Array counts = kernels.count_nonzeros(
      ctx, batch, format, nnz.value_or(std::numeric_limits<std::int64_t>::max()), faults);
  const std::int64_t size = nnz ? *nnz : read_faults(ctx, faults).value;
  check_index_range(check, index_dtype, {shape[0], shape[1], size});
  const bool has_items = format == Format::coo && rank == 3;
  Indices out = blank_indices(ctx, format, shape, has_items ? Shape{items, size} : Shape{size},
                              index_dtype, index_dtype, has_items || nnz);
  kernels.write_nonzeros(ctx, batch, counts, out);
  out.faults = faults;
  return out;
}

}  // namespace voxlace::sparse
