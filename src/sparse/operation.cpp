#include "sparse/operation.h"

#include <algorithm>

namespace voxlace::sparse {
namespace {

Shape prefixed(std::int64_t first, const Shape& rest) {
  Shape shape{first};
  for (const std::int64_t size : rest) shape.push_back(size);
  return shape;
}

Shape last_axes(const Shape& shape, int count) { return {shape.end() - count, shape.end()}; }

bool is_shared(const Array& batch) { return batch.rows() > 1 && batch.strides()[0] == 0; }

}  // namespace

Operation::Operation(const Context& ctx, std::string_view where, const Compressed& pattern)
    : ctx_(ctx),
      check_(ctx, where),
      faults_(pattern.faults),
      has_blocks_(pattern.perm.rank() == 2) {
  check_.array("the matrix", pattern.indices);
  check_index_dtype(check_, "indices", pattern.indices.dtype());
  check_.dtype("indptr", pattern.indptr, pattern.indices.dtype());
  check_.that(pattern.shape.size() == 2, "shape must be two sizes, but is ", pattern.shape);
  if (has_blocks_) batch_ = pattern.perm.rows();
  nnz_ = has_blocks_ ? pattern.perm.cols() : pattern.indices.size();
  const std::int64_t blocks = batch_.value_or(1);
  check_.shape("indptr", pattern.indptr, {blocks * pattern.shape[0] + 1});
  check_.shape("indices", pattern.indices, {blocks * nnz_});
  if (pattern.perm.defined()) {
    check_.dtype("perm", pattern.perm, DType::int32);
    if (!has_blocks_) check_.shape("perm", pattern.perm, {nnz_});
  }
  rows_ = {packed(ctx, pattern.indptr), packed(ctx, pattern.indices), blocks * pattern.shape[1],
           pattern.plan};
  perm_ = packed(ctx, pattern.perm);
}

CompressedRows Operation::planned_rows() const {
  CompressedRows rows = rows_;
  if (!rows.plan.defined() && rows.nnz() > 0 && rows.rows() > 0)
    rows.plan = kernels_of(ctx_).products.plan(ctx_, rows);
  return rows;
}

void Operation::admit(std::string_view name, const Array& array, const Shape& item) {
  check_numbers(check_, name, array);
  const bool is_batch = array.rank() == item.size() + 1;
  check_.that(
      (is_batch || array.rank() == item.size()) && last_axes(array.shape(), item.size()) == item,
      name, " must have shape ", item, ", or be a batch of such, but has shape ", array.shape());
  if (!is_batch) return;
  if (!batch_ || (batch_ == 1 && !has_blocks_)) batch_ = array.rows();
  check_.that(array.rows() == 1 || array.rows() == batch_, name, " is a batch of ", array.rows(),
              ", but the other operands are a batch of ", *batch_);
}

Array Operation::batched(const Array& array, int item_rank) const {
  const std::int64_t step = array.rank() > item_rank && array.rows() != 1 ? array.strides()[0] : 0;
  return {array.address(),
          array.dtype(),
          prefixed(batch_.value_or(1), last_axes(array.shape(), item_rank)),
          array.device(),
          array.owner(),
          prefixed(step, last_axes(array.strides(), item_rank))};
}

Array Operation::operand(const Array& array, int item_rank, DType dtype) const {
  const Array batch = batched(array, item_rank);
  if (!has_blocks_ && is_shared(batch))
    return batched(packed(ctx_, batch.slice(0, 0, 1), dtype), item_rank);
  return for_kernels(packed(ctx_, batch, dtype), last_axes(array.shape(), item_rank));
}

Array Operation::values(const Array& values, DType dtype) const {
  Array given = operand(values, 1, dtype);
  if (!perm_.defined()) return given;
  const Array distinct = is_shared(given) ? given.slice(0, 0, 1) : given;
  const Array ordered = ctx_.empty(distinct.shape(), dtype);
  kernels_of(ctx_).entries.take(ctx_, perm_, distinct, ordered);
  return is_shared(given) ? batched(ordered, 1) : ordered;
}

Shape Operation::result_shape(const Shape& item) const {
  return batch_ ? prefixed(*batch_, item) : item;
}

Array Operation::for_kernels(const Array& result, Shape item) const {
  if (has_blocks_) item[0] *= *batch_;
  return result.reshaped(prefixed(has_blocks_ ? 1 : batch_.value_or(1), item));
}

Array Operation::finished(Array result) const {
  spoil(ctx_, faults_, result);
  return result;
}

void Operation::restore_order(const Array& filled, const Array& target) const {
  if (!perm_.defined()) return copy_into(ctx_, filled, target);
  kernels_of(ctx_).entries.sum(ctx_, perm_, packed(ctx_, filled, target.dtype()), true, target);
}

}  // namespace voxlace::sparse
