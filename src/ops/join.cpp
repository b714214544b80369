#include "voxlace/join.h"

#include <algorithm>
#include <array>
#include <utility>

#include "backends/cpu/subsets.h"
#include "backends/rowwise_kernels.h"
#include "coords/faults.h"
#include "coords/lineage.h"
#include "voxlace/features.h"

namespace voxlace {
namespace {

/// Fills in `rows`, each operand's row for each of the result's, if it finds them on the way.
CoordinateSet joined_set(const Context& ctx, const Checks& check,
                         std::span<const CoordinateSet> sets, Join join, Capacity capacity,
                         std::span<Array> rows) {
  const std::vector<CellList> lists(sets.begin(), sets.end());
  check_alike(check, lists);
  if (capacity) check.row_count("capacity", *capacity);
  if (join == Join::right) return sets.back();
  if (join == Join::left || std::ranges::count(sets, sets.front()) == std::ssize(sets))
    return sets.front();

  const auto make = [&] {
    if (ctx.device().is_cuda() || ctx.is_reference() || sets.size() != 2)
      return (join == Join::inner ? intersection_of : union_of)(ctx, check, lists, capacity);
    const Lineage lineage(ctx, check, lists, capacity);
    if (join == Join::outer)
      check.row_count("the operands' total of rows", sets[0].rows() + sets[1].rows());
    return lineage.finish(ctx,
                          cpu::merge_sets(ctx, sets[0].data(), sets[1].data(), join == Join::outer,
                                          lineage.log(), rows),
                          lineage.stride());
  };
  CoordinateSet made = make();
  // Each set holds the result or lies within it, so equal counts mean equal cells.
  const auto is_whole = [&](const CoordinateSet& set) { return set.count(ctx) == made.rows(); };
  if (capacity || !std::ranges::all_of(sets, is_whole)) return made;
  std::ranges::fill(rows, Array());
  return sets.front();
}

/// That of a map which reads one row for each of `set`.
Array checked_index(const Context& ctx, const Checks& check, const CoordinateSet& set,
                    const RowMap& map) {
  check.dtype("index", map.index, DType::int32);
  check.shape("index", map.index, {set.rows()});
  return packed(ctx, map.index);
}

/// The features of operand `i` on the joined set.
Array aligned(const Context& ctx, const JoinedSets& joined, std::size_t i, const Array& feats,
              double fill) {
  const std::optional<RowMap>& map = joined.maps[i];
  if (!map) return feats;
  const Array rows = gather_rows(ctx, *map, feats);
  return fill == 0 ? rows : fill_missing(ctx, joined.set, *map, rows, fill);
}

}  // namespace

JoinedSets join_sets(const Context& ctx, std::span<const CoordinateSet> sets, Join join,
                     Capacity capacity, std::string_view where) {
  const Checks check(ctx, where);
  check.that(!sets.empty(), "needs at least one tensor");
  std::vector<Array> found(sets.size());
  JoinedSets joined{joined_set(ctx, check, sets, join, capacity, found), {}};
  for (const CoordinateSet& set : sets) {
    Array& rows = found[joined.maps.size()];
    std::optional<RowMap>& map = joined.maps.emplace_back();
    if (set == joined.set && !set.is_padded()) continue;
    if (!rows.defined()) {
      rows = ctx.empty({joined.set.rows()}, DType::int32);
      backend_of(ctx).sets.lookup(ctx, set.data(), joined.set.coords(), rows);
    }
    FaultLogs logs = joined.set.data().logs;
    inherit(ctx, set.data().logs, logs);
    map = RowMap{rows, set.rows(), {}, shared(std::move(logs))};
    // No set is made that could take over this operand's faults.
    if (set != joined.set && (join == Join::left || join == Join::right))
      raise_at_next_wait(ctx, joined.set, set.data().logs);
  }
  return joined;
}

Array fill_missing(const Context& ctx, const CoordinateSet& set, const RowMap& map,
                   const Array& rows, double fill) {
  const Checks check(ctx, "fill_missing");
  check.device("the set", set.device());
  check.features("rows", rows, set.rows());
  const Array index = checked_index(ctx, check, set, map);
  Array out = ctx.result(rows.shape(), rows.dtype());
  backend_of(ctx).rowwise.fill_missing(ctx, set.coords(), index, packed(ctx, rows), fill, out);
  spoil(ctx, map, out);
  return out;
}

std::string_view name_of(BinaryOp op) {
  constexpr std::string_view kNames[] = {"sparse_add", "sparse_sub", "sparse_mul", "sparse_maximum",
                                         "sparse_minimum"};
  return kNames[static_cast<std::size_t>(op)];
}

void check_operands(const Array& lhs, const Array& rhs, std::string_view where) {
  const Checks check(lhs.device(), where);
  check.features("lhs", lhs);
  check.features("rhs", rhs);
  check.that(lhs.cols() == rhs.cols(), "the tensors need equal channel counts, but have ",
             lhs.cols(), " and ", rhs.cols());
}

Array combine(const Context& ctx, BinaryOp op, const Array& lhs, const Array& rhs) {
  const Checks check(ctx, name_of(op));
  check.features("lhs", lhs);
  check.dtype("rhs", rhs, lhs.dtype());
  check.shape("rhs", rhs, lhs.shape());
  Array out = ctx.result(lhs.shape(), lhs.dtype());
  backend_of(ctx).rowwise.combine(ctx, op, packed(ctx, lhs), packed(ctx, rhs), out);
  return out;
}

Array combine_joined(const Context& ctx, BinaryOp op, const JoinedSets& joined, const Array& lhs,
                     const Array& rhs, double lhs_fill, double rhs_fill) {
  const Checks check(ctx, name_of(op));
  check.that(joined.maps.size() == 2, "needs a join of 2 sets, not ", joined.maps.size());
  const std::optional<RowMap>& left = joined.maps[0];
  const std::optional<RowMap>& right = joined.maps[1];
  if (!left || !right || lhs_fill != 0 || rhs_fill != 0) {
    return combine(ctx, op, aligned(ctx, joined, 0, lhs, lhs_fill),
                   aligned(ctx, joined, 1, rhs, rhs_fill));
  }
  check.features("lhs", lhs, left->source_rows);
  check.dtype("rhs", rhs, lhs.dtype());
  check.shape("rhs", rhs, {right->source_rows, lhs.cols()});
  Array out = ctx.result({joined.set.rows(), lhs.cols()}, lhs.dtype());
  backend_of(ctx).rowwise.combine_rows(
      ctx, op, packed(ctx, lhs), checked_index(ctx, check, joined.set, *left), packed(ctx, rhs),
      checked_index(ctx, check, joined.set, *right), out);
  spoil(ctx, *left, out);
  spoil(ctx, *right, out);
  return out;
}

SparseTensor sparse_binary(const Context& ctx, BinaryOp op, const SparseTensor& lhs,
                           const SparseTensor& rhs, const JoinOptions& options) {
  check_operands(lhs.feats(), rhs.feats(), name_of(op));
  const JoinedSets joined =
      join_sets(ctx, std::array{lhs.set(), rhs.set()}, options.join.value_or(usual_join(op)),
                options.capacity, name_of(op));
  return {
      joined.set,
      combine_joined(ctx, op, joined, lhs.feats(), rhs.feats(), options.lhs_fill, options.rhs_fill),
      lhs.coord_manager()};
}

SparseTensor sparse_add(const Context& ctx, const SparseTensor& lhs, const SparseTensor& rhs,
                        const JoinOptions& options) {
  return sparse_binary(ctx, BinaryOp::add, lhs, rhs, options);
}

SparseTensor sparse_sub(const Context& ctx, const SparseTensor& lhs, const SparseTensor& rhs,
                        const JoinOptions& options) {
  return sparse_binary(ctx, BinaryOp::sub, lhs, rhs, options);
}

SparseTensor sparse_mul(const Context& ctx, const SparseTensor& lhs, const SparseTensor& rhs,
                        const JoinOptions& options) {
  return sparse_binary(ctx, BinaryOp::mul, lhs, rhs, options);
}

SparseTensor sparse_maximum(const Context& ctx, const SparseTensor& lhs, const SparseTensor& rhs,
                            const JoinOptions& options) {
  return sparse_binary(ctx, BinaryOp::maximum, lhs, rhs, options);
}

SparseTensor sparse_minimum(const Context& ctx, const SparseTensor& lhs, const SparseTensor& rhs,
                            const JoinOptions& options) {
  return sparse_binary(ctx, BinaryOp::minimum, lhs, rhs, options);
}

SparseTensor cat(const Context& ctx, std::span<const SparseTensor> tensors, Join join, double fill,
                 Capacity capacity) {
  std::vector<CoordinateSet> sets;
  for (const SparseTensor& x : tensors) sets.push_back(x.set());
  const JoinedSets joined = join_sets(ctx, sets, join, capacity, "cat");
  std::vector<Array> parts;
  for (const SparseTensor& x : tensors)
    parts.push_back(aligned(ctx, joined, parts.size(), x.feats(), fill));
  return {joined.set, cat_channels(ctx, parts), tensors.front().coord_manager()};
}

SparseTensor reindex_sparse(const Context& ctx, const SparseTensor& input,
                            const SparseTensor& target, double fill) {
  const JoinedSets joined =
      join_sets(ctx, std::array{input.set(), target.set()}, Join::right, {}, "reindex_sparse");
  return target.replace(aligned(ctx, joined, 0, input.feats(), fill));
}

}  // namespace voxlace
