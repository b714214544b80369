#pragma once

#include <optional>
#include <string_view>

#include "sparse/indices.h"

namespace voxlace::sparse {

/// One call on a compressed pattern. It settles the batch from the operands, and shows them to
/// kernels with a leading batch axis and with values in the pattern's order. Items that have their
/// own patterns become a batch of one, since the pattern holds them as blocks.
class Operation {
 public:
  Operation(const Context& ctx, std::string_view where, const Compressed& pattern);

  [[nodiscard]] const Checks& check() const { return check_; }
  [[nodiscard]] const CompressedRows& rows() const { return rows_; }
  [[nodiscard]] CompressedRows planned_rows() const;
  /// Of one item.
  [[nodiscard]] std::int64_t nnz() const { return nnz_; }

  /// Every operand is admitted first: it has the shape `item`, after a batch axis or none.
  void admit(std::string_view name, const Array& array, const Shape& item);
  void admit_values(const Array& values) { admit("values", values, {nnz_}); }

  /// A view with a batch axis, whose stride is 0 where items share the array.
  [[nodiscard]] Array batched(const Array& array, int item_rank) const;
  /// Packed but for the batch axis.
  [[nodiscard]] Array operand(const Array& array, int item_rank, DType dtype) const;
  [[nodiscard]] Array values(const Array& values, DType dtype) const;

  /// With a batch axis if an operand has one.
  [[nodiscard]] Shape result_shape(const Shape& item) const;
  /// A packed result, as kernels write it.
  [[nodiscard]] Array for_kernels(const Array& result, Shape item) const;

  /// Every result leaves through here, and becomes NaN if the pattern has a fault.
  [[nodiscard]] Array finished(Array result) const;

  /// The values of type `dtype` that `fill(out)` writes in the pattern's order as `fill_dtype`.
  template <class Fill>
  [[nodiscard]] Array new_values(DType dtype, DType fill_dtype, const Fill& fill) const {
    Array result = ctx_.result(result_shape({nnz_}), dtype);
    if (result.size() == 0) return result;
    const Array target = for_kernels(result, {nnz_});
    if (!perm_.defined() && dtype == fill_dtype) {
      fill(target);
    } else {
      const Array filled = ctx_.empty(target.shape(), fill_dtype);
      fill(filled);
      restore_order(filled, target);
    }
    return finished(result);
  }

 private:
  void restore_order(const Array& filled, const Array& target) const;

  const Context& ctx_;
  Checks check_;
  CompressedRows rows_;
  Array perm_;
  Array faults_;
  std::int64_t nnz_ = 0;
  bool has_blocks_ = false;
  std::optional<std::int64_t> batch_;
};

}  // namespace voxlace::sparse
