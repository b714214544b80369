#include <algorithm>
#include <numeric>

#include "ops/over_relations.h"
#include "voxlace/linear_operators.h"

namespace voxlace::linear {
namespace {

/// From `product(ctx, x, transposed)`.
template <class Product>
LinearMap map_of(const std::string& name, const Shape& in, const Shape& out, DType dtype,
                 const Product& product) {
  const auto direction = [&](bool transposed) {
    return
        [=](const Context& ctx, const Arrays& x) { return Arrays{product(ctx, x[0], transposed)}; };
  };
  return {name, {{in, dtype}}, {{out, dtype}}, direction(false), direction(true)};
}

Shape with_columns(Shape shape, std::optional<std::int64_t> columns) {
  if (columns) shape.push_back(*columns);
  return shape;
}

/// Divides each output row by the number of its edges.
RowMap averaging(const Context& ctx, const KernelRelation& relation) {
  const std::vector<double> ones(relation.n_in(), 1);
  const Array column = to_device(ctx, Array::borrow(ones.data(), {relation.n_in(), 1}));
  const Array shares = to_host(ctx, pool_features(ctx, relation, column));
  for (double& count : shares.span<double>()) count = 1 / std::max(count, 1.0);
  const Array rows = Context().empty({relation.n_out(), 1}, DType::int32);
  std::iota(rows.data<std::int32_t>(), rows.data<std::int32_t>() + rows.size(), 0);
  return {to_device(ctx, rows), relation.n_out(), to_device(ctx, shares)};
}

}  // namespace

LinearMap as_map(const SparseMatrix& a, std::optional<std::int64_t> columns) {
  const auto operand = [&](std::int64_t rows) {
    return a.values().rank() == 2 ? Shape{a.values().rows(), rows, columns.value_or(1)}
                                  : with_columns({rows}, columns);
  };
  return map_of("as_map", operand(a.shape()[1]), operand(a.shape()[0]), a.dtype(),
                [a](const Context& ctx, const Array& x, bool transposed) {
                  return matmul(ctx, a, x, {.transpose = transposed});
                });
}

LinearMap as_map(const Context& ctx, const Array& dense, std::optional<std::int64_t> columns) {
  Checks(ctx, "as_map").that(dense.rank() == 2, "a matrix has two axes, not shape ", dense.shape());
  return as_map(CSR::fromdense(ctx, dense), columns);
}

LinearMap tridiagonal_inverse(const Tridiagonal& a, std::optional<std::int64_t> columns) {
  const Shape& diagonal = a.diagonal.shape();
  const Shape shape = with_columns(
      tridiagonal_solution_shape(a.lower.shape(), diagonal, a.upper.shape(), diagonal), columns);
  return map_of("tridiagonal_inverse", shape, shape, a.diagonal.dtype(),
                [a](const Context& ctx, const Array& b, bool transposed) {
                  return tridiagonal_solve(ctx, a, b, {.transpose = transposed});
                });
}

LinearMap convolution(const Context& ctx, const KernelRelation& relation, const Array& weight,
                      std::int64_t groups) {
  const Checks check(ctx, "convolution");
  check.floats("weight", weight);
  const Array taps = packed(ctx, taps_first(ctx, check, weight));
  const std::int64_t inputs = taps.shape()[1];
  const std::int64_t outputs = taps.shape()[2];
  check.that(groups >= 1 && outputs % groups == 0, "groups must divide the ", outputs,
             " output channels, but is ", groups);
  const Array blocks = taps.reshaped({taps.rows(), inputs, groups, outputs / groups});
  const Array flipped =
      packed(ctx, blocks.swapaxes(1, 3)).reshaped({taps.rows(), outputs / groups, groups * inputs});
  return map_of("convolution", {relation.n_in(), groups * inputs}, {relation.n_out(), outputs},
                weight.dtype(), [=](const Context& on, const Array& x, bool transposed) {
                  return transposed ? convolve(on, relation.T(), x, flipped, {}, groups)
                                    : convolve(on, relation, x, weight, {}, groups);
                });
}

LinearMap pooling(const Context& ctx, const KernelRelation& relation, PoolMode mode,
                  const Channels& channels) {
  Checks(ctx, "pooling").that(mode != PoolMode::max, "a maximum is not linear");
  const bool is_average = mode == PoolMode::avg;
  const RowMap shares = is_average ? averaging(ctx, relation) : RowMap{};
  return map_of("pooling", {relation.n_in(), channels.count}, {relation.n_out(), channels.count},
                channels.dtype, [=](const Context& on, const Array& x, bool transposed) {
                  if (!transposed) return pool_features(on, relation, x, mode);
                  return pool_features(on, relation.T(),
                                       is_average ? gather_rows(on, shares, x) : x);
                });
}

LinearMap gather(const RowMap& rows, const Channels& channels) {
  return map_of("gather", {rows.source_rows, channels.count}, {rows.index.rows(), channels.count},
                channels.dtype, [rows](const Context& ctx, const Array& x, bool transposed) {
                  return transposed ? reduce_rows(ctx, rows, x).values : gather_rows(ctx, rows, x);
                });
}

LinearMap gather(const NeighborRelation& relation, const Channels& channels) {
  return gather(relation.source_map(), channels);
}

LinearMap gather(const Context& ctx, const KernelRelation& relation, const Channels& channels) {
  return gather(RowMap{relation.edges(ctx).in_rows, relation.n_in()}, channels);
}

}  // namespace voxlace::linear
