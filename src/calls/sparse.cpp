#include "calls/call.h"
#include "voxlace/sparse_arrays.h"
#include "voxlace/tridiagonal.h"

// The primitives of sparse algebra, under the names and with the arguments that they have in
// Python.

namespace voxlace::calls {
namespace {

using sparse::Compressed;
using sparse::Format;
using sparse::Indices;

Shape matrix_shape(Call& call) { return {call.integer("shape"), call.integer("shape")}; }

Indices indices(Call& call) {
  Indices given{.rows = call.array(),
                .cols = call.array(),
                .shape = {},
                .active_nnz = call.array(),
                .faults = call.array()};
  given.format = call.choice<Format>("format", {"csr", "coo"});
  given.shape = matrix_shape(call);
  return given;
}

Compressed compressed(Call& call) {
  return {call.array(), call.array(), call.array(), call.array(), call.array(), matrix_shape(call)};
}

void call_compress(Call& call) {
  const Indices given = indices(call);
  const Compressed out = sparse::compress(call.ctx, given, call.flag("transposed"));
  call.give({out.indptr, out.indices, out.perm});
}

void call_expand_rows(Call& call) {
  const Indices coo = sparse::expand_rows(call.ctx, indices(call));
  call.give({coo.rows, coo.active_nnz});
}

void call_merge(Call& call) {
  const auto [merged, slots] = sparse::merge_duplicates(call.ctx, indices(call));
  call.give({merged.rows, merged.cols, merged.active_nnz, slots});
}

template <Format Wanted>
void call_nonzeros(Call& call) {
  const Array dense = call.array();
  const std::int64_t nnz = call.integer("nnz");
  const Indices out =
      sparse::find_nonzeros(call.ctx, dense, Wanted, nnz, call.dtype("index_dtype"));
  call.give({out.rows, out.cols, out.active_nnz, out.faults});
}

void call_guard_indptr(Call& call) {
  const Array indptr = call.array();
  const Array faults = call.array();
  call.give({sparse::guard_indptr(call.ctx, indptr, faults, call.dtype("dtype"))});
}

/// The pattern's transpose, which is for derivatives, is not among the arguments.
template <auto Product>
void call_product(Call& call) {
  const Array left = call.array();
  const Array right = call.array();
  const Compressed pattern = compressed(call);
  call.give({Product(call.ctx, pattern, left, right, call.optional_dtype("compute_dtype"))});
}

template <auto Function>
void call_on_pattern(Call& call) {
  const Array operand = call.array();
  call.give({Function(call.ctx, compressed(call), operand)});
}

void call_take_values(Call& call) {
  const Array values = call.array();
  call.give({sparse::take_values(call.ctx, call.array(), values)});
}

void call_sum_values(Call& call) {
  const Array values = call.array();
  const Array index = call.array();
  const std::int64_t size = call.integer("size");
  call.give({sparse::sum_values(call.ctx, index, values, size, call.flag("is_distinct"))});
}

void call_spoil(Call& call) {
  const Array values = call.array();
  call.give({sparse::spoiled(call.ctx, call.array(), values)});
}

void call_resize_entries(Call& call) {
  const Array array = call.array();
  call.give({sparse::resize_entries(call.ctx, array, call.integer("nnz"))});
}

void call_tridiagonal_solve(Call& call) {
  const Array b = call.array();
  const Tridiagonal a{call.array(), call.array(), call.array()};
  const TridiagonalOptions options{.transpose = call.flag("transpose"),
                                   .check = call.flag("check")};
  call.give({tridiagonal_solve(call.ctx, a, b, options)});
}

constexpr Entry kCalls[] = {
    {"sparse_find_faults", [](Call& call) { call.give({find_faults(call.ctx, indices(call))}); }},
    {"sparse_check_faults", [](Call& call) { sparse::check_faults(call.ctx, call.array()); }},
    {"sparse_compress", call_compress},
    {"sparse_expand_rows", call_expand_rows},
    {"sparse_merge_csr", call_merge},
    {"sparse_merge_coo", call_merge},
    {"sparse_csr_nonzeros", call_nonzeros<Format::csr>},
    {"sparse_coo_nonzeros", call_nonzeros<Format::coo>},
    {"sparse_guard_indptr", call_guard_indptr},
    {"sparse_row_order",
     [](Call& call) { call.give({sparse::row_order(call.ctx, call.array())}); }},
    {"sparse_multiply", call_product<sparse::multiply>},
    {"sparse_sample", call_product<sparse::sample>},
    {"sparse_row_softmax", call_on_pattern<sparse::row_softmax>},
    {"sparse_row_totals", call_on_pattern<sparse::row_totals>},
    {"sparse_densify", call_on_pattern<sparse::densify>},
    {"sparse_values_at", call_on_pattern<sparse::values_at>},
    {"sparse_take_values", call_take_values},
    {"sparse_sum_values", call_sum_values},
    {"sparse_spoil", call_spoil},
    {"sparse_resize_entries", call_resize_entries},
    {"tridiagonal_solve", call_tridiagonal_solve},
};

}  // namespace

std::span<const Entry> sparse_calls() { return kCalls; }

}  // namespace voxlace::calls
