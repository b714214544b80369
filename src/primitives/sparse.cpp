// The primitives of sparse algebra. A pattern is passed as its arrays and sizes, in the order of
// the tuples `Indices` and `Compressed` in Python.

#include "primitives/entry.h"
#include "sparse/entry_products.h"
#include "voxlace/sparse_arrays.h"
#include "voxlace/tridiagonal.h"

namespace voxlace::primitives {
namespace {

using sparse::Compressed;
using sparse::Format;
using sparse::Indices;

/// A product's pattern the other way round, for its gradient.
struct Transpose {};

void declare_shape(Primitive& primitive) {
  primitive.options.insert(primitive.options.end(), {{"height"}, {"width"}});
}

Shape read_shape(Cursor& next) {
  return {Passing<std::int64_t>::read(next), Passing<std::int64_t>::read(next)};
}

std::vector<Operand> compressed_arrays() {
  return {{"indptr"}, {"indices"}, {"perm", true}, {"plan", true}, {"faults", true}};
}

}  // namespace

template <>
struct Passing<Indices> {
  static void declare(Primitive& primitive, const Option& /*name*/) {
    primitive.operands.insert(primitive.operands.end(),
                              {{"rows"}, {"cols"}, {"active_nnz", true}, {"faults", true}});
    Passing<Format>::declare(primitive, {.name = "format", .choices = {"csr", "coo"}});
    declare_shape(primitive);
  }
  static Indices read(Cursor& next) {
    return {.format = Passing<Format>::read(next),
            .rows = *next.operand++,
            .cols = *next.operand++,
            .shape = read_shape(next),
            .active_nnz = *next.operand++,
            .faults = *next.operand++};
  }
};

template <>
struct Passing<Compressed> {
  static void declare(Primitive& primitive, const Option& /*name*/) {
    for (const Operand& operand : compressed_arrays()) primitive.operands.push_back(operand);
    declare_shape(primitive);
  }
  static Compressed read(Cursor& next) {
    return {*next.operand++, *next.operand++, *next.operand++,
            *next.operand++, *next.operand++, read_shape(next)};
  }
};

template <>
struct Passing<Transpose> {
  static void declare(Primitive& primitive, const Option& prefix) {
    for (const Operand& operand : compressed_arrays()) {
      primitive.operands.push_back(
          {.name = std::string(prefix.name) + '_' + operand.name, .is_read = false});
    }
  }
  static Transpose read(const Cursor& /*next*/) { return {}; }
};

namespace {

std::array<Array, 3> compressed(const Context& ctx, const Indices& indices, bool transposed) {
  const Compressed out = sparse::compress(ctx, indices, transposed);
  return {out.indptr, out.indices, out.perm};
}

std::array<Array, 2> expanded(const Context& ctx, const Indices& csr) {
  const Indices coo = sparse::expand_rows(ctx, csr);
  return {coo.rows, coo.active_nnz};
}

/// The index arrays of a format, and one more.
template <Format Of>
auto arrays_and(const Indices& indices, const Array& last) {
  if constexpr (Of == Format::csr) {
    return std::array{indices.rows, indices.cols, last};
  } else {
    return std::array{indices.rows, indices.cols, indices.active_nnz, last};
  }
}

template <Format Of>
auto merged(const Context& ctx, const Indices& indices) {
  const auto [distinct, slots] = sparse::merge_duplicates(ctx, indices);
  return arrays_and<Of>(distinct, slots);
}

template <Format Of>
auto nonzeros(const Context& ctx, const Array& dense, std::optional<std::int64_t> nnz,
              DType dtype) {
  const Indices found = sparse::find_nonzeros(ctx, dense, Of, nnz, dtype);
  return arrays_and<Of>(found, found.faults);
}

// These put first the operand that has the derivative.

template <auto Product>
Array product(const Context& ctx, const Array& left, const Array& right, Transpose /*back*/,
              const Compressed& pattern, std::optional<DType> dtype) {
  return Product(ctx, pattern, left, right, dtype);
}

template <auto Function, class Pattern = Compressed>
Array on_values(const Context& ctx, const Array& values, const Pattern& pattern) {
  return Function(ctx, pattern, values);
}

Array take(const Context& ctx, const Array& values, const Array& index, bool /*is_distinct*/) {
  return sparse::take_values(ctx, index, values);
}

Array sum(const Context& ctx, const Array& values, const Array& index, std::int64_t size,
          bool is_distinct) {
  return sparse::sum_values(ctx, index, values, size, is_distinct);
}

Array solve(const Context& ctx, const Array& b, const Array& lower, const Array& diagonal,
            const Array& upper, bool transpose, bool check) {
  return tridiagonal_solve(ctx, {lower, diagonal, upper}, b,
                           {.transpose = transpose, .check = check});
}

}  // namespace

std::vector<Primitive> sparse_primitives() {
  return {
      entry("sparse_find_faults", sparse::find_faults, {"indices"}),
      entry("sparse_compress", compressed, {"indices", "transposed"}),
      entry("sparse_expand_rows", expanded, {"indices"}),
      entry("sparse_merge_csr", merged<Format::csr>, {"indices"}),
      entry("sparse_merge_coo", merged<Format::coo>, {"indices"}),
      entry("sparse_csr_nonzeros", nonzeros<Format::csr>, {"dense", "nnz", "index_dtype"}),
      entry("sparse_coo_nonzeros", nonzeros<Format::coo>, {"dense", "nnz", "index_dtype"}),
      entry("sparse_guard_indptr", sparse::guard_indptr,
            {"indptr", {"faults", std::nullopt}, "dtype"}),
      entry("sparse_row_order", sparse::row_order, {"indptr"}),
      entry("sparse_plan", sparse::plan, {"pattern"}),

      entry("sparse_multiply", product<sparse::multiply>,
            {"values", "x", "back", "pattern", "compute_dtype"}),
      entry("sparse_sample", product<sparse::sample>,
            {"x", "y", "back", "pattern", "compute_dtype"}),
      entry("sparse_multiply_entries", sparse::multiply_entries,
            {"values", "x", "indices", "transposed"}),
      entry("sparse_sample_entries", sparse::sample_entries, {"x", "y", "indices", "transposed"}),
      entry("sparse_row_softmax", on_values<sparse::row_softmax>, {"values", "pattern"}),
      entry("sparse_row_totals", on_values<sparse::row_totals>, {"values", "pattern"}),
      entry("sparse_densify", on_values<sparse::densify>, {"values", "pattern"}),
      entry("sparse_values_at", on_values<sparse::values_at>, {"values", "pattern"}),
      entry("sparse_take_values", take, {"values", "index", "is_distinct"}),
      entry("sparse_sum_values", sum, {"values", "index", "size", "is_distinct"}),
      entry("sparse_spoil", on_values<sparse::spoiled, Array>, {"values", "faults"}),
      entry("sparse_resize_entries", sparse::resize_entries, {"values", "nnz"}),

      entry("tridiagonal_solve", solve, {"b", "dl", "d", "du", "transpose", "check"}),
  };
}

}  // namespace voxlace::primitives
