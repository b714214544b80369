#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>

#include "backends/host/executor.h"
#include "backends/portable/sparse/entries.h"

namespace voxlace::host {

/// Rows are summed in double on both back ends, so long ones lose nothing.
template <bool IsReference>
struct SparseRows final : SparseRowKernels {
  void softmax(const Context& ctx, const Array& indptr, const Array& values,
               const Array& out) const override {
    for_each_row(ctx, indptr, values, out, []<class T>(std::span<const T> row, T* result) {
      using Sum = typename Executor<IsReference>::template Sum<T>;
      const Sum greatest = std::ranges::max(row);
      double total = 0;
      T* end = result;
      for (const Sum value : row) total += * end++ = static_cast<T>(std::exp(value - greatest));
      const double scale = 1 / total;
      std::transform(result, end, result, [&](T value) { return static_cast<T>(value * scale); });
    });
  }

  void totals(const Context& ctx, const Array& indptr, const Array& values,
              const Array& out) const override {
    for_each_row(ctx, indptr, values, out, []<class T>(std::span<const T> row, T* result) {
      std::fill_n(result, row.size(), static_cast<T>(std::accumulate(row.begin(), row.end(), 0.0)));
    });
  }

 private:
  /// Shares out the entries evenly; a row goes to whoever has its first.
  template <class Body>
  static void for_each_row(const Context& ctx, const Array& indptr, const Array& values,
                           const Array& out, const Body& body) {
    const portable::IndexView starts(indptr);
    const std::int64_t rows = indptr.size() - 1;
    const std::int64_t nnz = values.cols();
    visit_among<float, double>(values.dtype(), [&]<class T>() {
      const auto run = [&](std::int64_t item, std::int64_t first, std::int64_t last) {
        std::int64_t row = portable::partition_point<std::int64_t>(
            0, rows, [&](std::int64_t i) { return starts[i] < first; });
        for (; row < rows && starts[row] < last; ++row) {
          const std::int64_t begin = item * nnz + starts[row];
          const auto length = static_cast<std::size_t>(starts[row + 1] - starts[row]);
          if (length > 0)
            body(std::span<const T>(values.data<T>() + begin, length), out.data<T>() + begin);
        }
      };
      Executor<IsReference>::for_each_span(ctx, values.rows(), nnz, run);
    });
  }
};

}  // namespace voxlace::host
