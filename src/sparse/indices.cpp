#include "sparse/indices.h"

#include <algorithm>
#include <cstring>
#include <sstream>

#include "core/arithmetic.h"

namespace voxlace::sparse {
namespace {

/// Leaves room to number the rows or columns of all items in int64.
constexpr std::int64_t kMaxExtent = std::int64_t{1} << 62;

std::string_view name_of(Format format) { return format == Format::csr ? "CSR" : "COO"; }

void check_index_array(const Checks& check, std::string_view name, const Array& array) {
  check.array(name, array);
  check_index_dtype(check, name, array.dtype());
}

void check_csr(const Checks& check, const Indices& csr) {
  check_index_array(check, "indptr", csr.rows);
  check_index_array(check, "indices", csr.cols);
  check.shape("indptr", csr.rows, {csr.shape[0] + 1});
  check.that(csr.cols.rank() == 1, "indices must have shape (nnz,), not ", csr.cols.shape());
  check.that(!csr.active_nnz.defined(), "a CSR has no active_nnz: indptr tells of its padding");
}

void check_coo(const Checks& check, const Indices& coo) {
  check_index_array(check, "rows", coo.rows);
  check_index_array(check, "cols", coo.cols);
  check.that(coo.rows.rank() == 1 || coo.rows.rank() == 2,
             "rows must have shape (nnz,) or (B, nnz), not ", coo.rows.shape());
  check.shape("cols", coo.cols, coo.rows.shape());
  if (!coo.active_nnz.defined()) return;
  check_index_array(check, "active_nnz", coo.active_nnz);
  check.shape("active_nnz", coo.active_nnz, {coo.items().value_or(1)});
}

/// "rows[5] is 7, but ", or "rows[1, 5] is 7, but " in an item with its own pattern.
std::string blame(std::string_view name, const SparseFaultRecord& fault) {
  std::ostringstream text;
  text << name << '[';
  if (fault.item >= 0) text << fault.item << ", ";
  text << fault.position << "] is " << fault.value << ", but ";
  return text.str();
}

}  // namespace

void check_index_dtype(const Checks& check, std::string_view name, DType dtype) {
  if (dtype != DType::int32 && dtype != DType::int64)
    fail<TypeError>(check.where(), name, " must be int32 or int64, not ", dtype);
}

void check_fault_array(const Checks& check, const Array& faults) {
  if (!faults.defined()) return;
  check.dtype("faults", faults, DType::int32);
  check.shape("faults", faults, {kFaultWords});
}

void check_index_range(const Checks& check, DType dtype, const Shape& sizes) {
  const std::int64_t largest = std::ranges::max(sizes);
  check.that(dtype == DType::int64 || fits_int32(largest), "a size of ", largest,
             " needs int64 indices");
}

void check_numbers(const Checks& check, std::string_view name, const Array& array) {
  check.array(name, array);
  if (is_integer(array.dtype())) {
    fail<TypeError>(check.where(), name, " must hold floats or complex numbers, not ",
                    array.dtype());
  }
}

Indices checked(const Context& ctx, const Checks& check, const Indices& indices) {
  const Shape& shape = indices.shape;
  check.that(shape.size() == 2 && std::ranges::min(shape) >= 0,
             "shape must be two sizes, neither negative, but is ", shape);
  const std::int64_t items = indices.cols.rank() == 2 ? indices.cols.rows() : 1;
  check.that(std::ranges::max(shape) <= kMaxExtent / std::max<std::int64_t>(items, 1), "shape ",
             shape, " is above the limit of 2^62 rows or columns");
  indices.format == Format::csr ? check_csr(check, indices) : check_coo(check, indices);
  check_index_range(check, indices.rows.dtype(), shape);
  check_index_range(check, indices.cols.dtype(), shape);
  check_fault_array(check, indices.faults);
  Indices out = indices;
  for (Array* array : {&out.rows, &out.cols, &out.active_nnz, &out.faults})
    *array = packed(ctx, *array);
  return out;
}

void check_values(const Indices& indices, const Array& values) {
  const Checks check(indices.cols.device(), name_of(indices.format));
  check_numbers(check, "values", values);
  if (indices.items()) return check.shape("values", values, indices.cols.shape());
  check.that((values.rank() == 1 || values.rank() == 2) && values.shape().back() == indices.nnz(),
             "values must have shape (", indices.nnz(), ",) or (B, ", indices.nnz(),
             "), one for each index, not ", values.shape());
}

Array find_faults(const Context& ctx, const Indices& indices) {
  const Indices given = checked(ctx, Checks(ctx, name_of(indices.format)), indices);
  Array faults = no_faults(ctx);
  kernels_of(ctx).patterns.find_faults(ctx, given, faults);
  return faults;
}

bool check_faults(const Context& ctx, const Array& faults) {
  const SparseFaultRecord fault = read_faults(ctx, faults);
  switch (fault.kind) {
    case SparseFault::none:
      return fault.rows_fall == 0;
    case SparseFault::indptr_start:
      fail<ValueError>("CSR", blame("indptr", fault), "must be 0");
    case SparseFault::indptr_beyond:
      fail<ValueError>("CSR", blame("indptr", fault), "there are only ", fault.limit, " entries");
    case SparseFault::indptr_falls:
      fail<ValueError>("CSR", blame("indptr", fault), "must not fall below the ", fault.limit,
                       " before it");
    case SparseFault::index:
      fail<ValueError>("CSR", blame("indices", fault), "the matrix has ", fault.limit, " columns");
    case SparseFault::active_nnz:
      fail<ValueError>("COO", blame("active_nnz", fault), "must be from 0 to nnz, ", fault.limit);
    case SparseFault::row:
      fail<ValueError>("COO", blame("rows", fault), "the matrix has ", fault.limit, " rows");
    case SparseFault::col:
      fail<ValueError>("COO", blame("cols", fault), "the matrix has ", fault.limit, " columns");
    case SparseFault::items_differ: {
      const auto at = static_cast<std::int64_t>(fault.position);
      fail<ValueError>("fromdense", "a CSR's items share one pattern, but items 0 and ", fault.item,
                       " differ at ", Shape{at / fault.limit, at % fault.limit},
                       "; a COO's may each have their own");
    }
    case SparseFault::overflow:
      fail<ValueError>("fromdense", "overflow: the matrix has ", fault.value,
                       " entries, but nnz is ", fault.limit);
  }
  fail<ValueError>("check", "faults holds no record of faults");
}

void spoil(const Context& ctx, const Array& faults, const Array& values) {
  if (!faults.defined() || values.size() == 0) return;
  check_fault_array(Checks(ctx, "spoil"), faults);
  kernels_of(ctx).entries.spoil(ctx, faults, values);
}

Array spoiled(const Context& ctx, const Array& faults, const Array& values) {
  check_numbers(Checks(ctx, "spoil"), "values", values);
  Array copy = ctx.result(values.shape(), values.dtype());
  copy_into(ctx, values, copy);
  spoil(ctx, faults, copy);
  return copy;
}

Array zeroed_result(const Context& ctx, const Shape& shape, DType dtype) {
  Array result = ctx.result(shape, dtype);
  if (result.size() > 0) backend_of(ctx).device.fill_bytes(ctx, result, 0);
  return result;
}

Array full(const Context& ctx, const Shape& shape, std::int64_t value, DType dtype) {
  Array result = ctx.result(shape, dtype);
  if (result.size() > 0) kernels_of(ctx).entries.fill(ctx, value, result);
  return result;
}

Array no_faults(const Context& ctx) { return zeroed_result(ctx, {kFaultWords}, DType::int32); }

SparseFaultRecord read_faults(const Context& ctx, const Array& faults) {
  Checks(ctx, "check").shape("faults", faults, {kFaultWords});
  SparseFaultRecord record{};
  std::memcpy(&record, to_vector<std::int32_t>(ctx, faults).data(), sizeof record);
  return record;
}

Array as_indices(const Context& ctx, const Array& array, DType dtype) {
  if (array.dtype() == dtype) return packed(ctx, array);
  Array copy = ctx.result(array.shape(), dtype);
  kernels_of(ctx).patterns.copy_indices(ctx, packed(ctx, array), {}, copy);
  return copy;
}

Shape with_last(Shape shape, std::int64_t size) {
  shape[shape.size() - 1] = size;
  return shape;
}

}  // namespace voxlace::sparse
