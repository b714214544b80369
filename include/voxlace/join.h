#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "voxlace/sets.h"
#include "voxlace/tensor.h"

// Several tensors, cell by cell. They need one dimension, stride and device, and a result joins the
// first one's manager.

namespace voxlace {

/// The cells of a result.
enum class Join : std::uint8_t {
  inner,  ///< those of every operand, ascending
  left,   ///< the first operand's own set
  right,  ///< the last operand's own set
  outer,  ///< those of any operand, ascending
};

struct JoinedSets {
  CoordinateSet set;
  /// How its rows read each operand's; none where they are the same rows and have no padding.
  std::vector<std::optional<RowMap>> maps;
};

/// `inner` and `outer` make no set, and give the first operand's, if all operands are that set or,
/// without a capacity, hold the same cells as it does. A capacity matters only to a new set.
/// `where` is the operator that errors name, and must be a literal.
[[nodiscard]] JoinedSets join_sets(const Context& ctx, std::span<const CoordinateSet> sets,
                                   Join join, Capacity capacity = {},
                                   std::string_view where = "join_sets");

/// `rows`, float features of `set`, with `fill` in each real row for which `map`, (M,), reads
/// nothing: what completes a `gather_rows`.
[[nodiscard]] Array fill_missing(const Context& ctx, const CoordinateSet& set, const RowMap& map,
                                 const Array& rows, double fill);

/// NaN wins in `maximum` and `minimum`.
enum class BinaryOp : std::uint8_t { add, sub, mul, maximum, minimum };

/// "sparse_add", and so on.
[[nodiscard]] std::string_view name_of(BinaryOp op);

/// `outer` for sums and differences, `inner` for the rest.
[[nodiscard]] constexpr Join usual_join(BinaryOp op) {
  return op == BinaryOp::add || op == BinaryOp::sub ? Join::outer : Join::inner;
}

/// Throws unless `lhs` and `rhs` are features with equal channel counts on one device.
void check_operands(const Array& lhs, const Array& rhs, std::string_view where);

/// `op` element by element, on float (N, C) arrays of one shape and type.
[[nodiscard]] Array combine(const Context& ctx, BinaryOp op, const Array& lhs, const Array& rhs);

/// `combine` of the features of the two operands that `joined` was made of, on its set. An operand
/// counts as its fill in a cell that it lacks.
[[nodiscard]] Array combine_joined(const Context& ctx, BinaryOp op, const JoinedSets& joined,
                                   const Array& lhs, const Array& rhs, double lhs_fill = 0,
                                   double rhs_fill = 0);

struct JoinOptions {
  /// Left out, `usual_join`.
  std::optional<Join> join{};
  /// What an operand counts as in a cell that it lacks.
  double lhs_fill = 0;
  double rhs_fill = 0;
  Capacity capacity{};
};

[[nodiscard]] SparseTensor sparse_binary(const Context& ctx, BinaryOp op, const SparseTensor& lhs,
                                         const SparseTensor& rhs, const JoinOptions& options = {});

// `sparse_binary` with each operation.

[[nodiscard]] SparseTensor sparse_add(const Context& ctx, const SparseTensor& lhs,
                                      const SparseTensor& rhs, const JoinOptions& options = {});
[[nodiscard]] SparseTensor sparse_sub(const Context& ctx, const SparseTensor& lhs,
                                      const SparseTensor& rhs, const JoinOptions& options = {});
[[nodiscard]] SparseTensor sparse_mul(const Context& ctx, const SparseTensor& lhs,
                                      const SparseTensor& rhs, const JoinOptions& options = {});
[[nodiscard]] SparseTensor sparse_maximum(const Context& ctx, const SparseTensor& lhs,
                                          const SparseTensor& rhs, const JoinOptions& options = {});
[[nodiscard]] SparseTensor sparse_minimum(const Context& ctx, const SparseTensor& lhs,
                                          const SparseTensor& rhs, const JoinOptions& options = {});

/// The channels of `tensors` side by side, with `fill` where one lacks a cell.
[[nodiscard]] SparseTensor cat(const Context& ctx, std::span<const SparseTensor> tensors,
                               Join join = Join::inner, double fill = 0, Capacity capacity = {});

/// The features of `input` on the set of `target`, with `fill` where it lacks a cell. The result
/// has the target's manager.
[[nodiscard]] SparseTensor reindex_sparse(const Context& ctx, const SparseTensor& input,
                                          const SparseTensor& target, double fill = 0);

}  // namespace voxlace
