#include "io/matrices/triplets.h"

#include <algorithm>

#include "core/arithmetic.h"

namespace voxlace::io {
namespace {

template <class Index>
bool is_merged(std::span<const Index> rows, std::span<const Index> cols) {
  for (std::size_t i = 1; i < rows.size(); ++i) {
    if (std::pair(rows[i], cols[i]) <= std::pair(rows[i - 1], cols[i - 1])) return false;
  }
  return true;
}

/// Unlike `sum_values`, this starts from negative zero, and so keeps the sign of a file's zeros.
Array sums_of(const Array& values, const Array& slots, std::int64_t count) {
  Array sums = Context().empty({count}, values.dtype());
  visit_among<double, std::complex<double>>(values.dtype(), [&]<class T>() {
    std::ranges::fill(sums.span<T>(), -T{});
    const T* value = values.data<T>();
    for (const std::int32_t slot : slots.span<std::int32_t>()) sums.data<T>()[slot] += *value++;
  });
  return sums;
}

}  // namespace

Triplets::Triplets(const Shape& shape, DType dtype, std::int64_t capacity)
    : shape_(shape),
      dtype_(dtype),
      rows_(Context().empty({capacity},
                            fits_int32(std::ranges::max(shape)) ? DType::int32 : DType::int64)),
      cols_(Context().empty({capacity}, rows_.dtype())),
      values_(Context().empty({capacity}, in_double(dtype))) {}

COO Triplets::merged() const {
  const Context ctx;
  COO all(ctx, rows_.slice(0, 0, count_), cols_.slice(0, 0, count_), values_.slice(0, 0, count_),
          shape_);
  visit_among<std::int32_t, std::int64_t>(rows_.dtype(), [&]<class Index>() {
    if (is_merged<Index>(all.rows().span<Index>(), all.cols().span<Index>())) return;
    const auto [distinct, slots] = sparse::merge_duplicates(ctx, all.pattern());
    const std::int64_t count = distinct.active_nnz.template data<Index>()[0];
    all = {ctx, distinct.rows.slice(0, 0, count), distinct.cols.slice(0, 0, count),
           sums_of(all.values(), slots, count), shape_};
  });
  return all.with_values(packed(ctx, all.values(), dtype_));
}

}  // namespace voxlace::io
