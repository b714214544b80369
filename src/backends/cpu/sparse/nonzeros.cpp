#include "backends/cpu/sparse/nonzeros.h"

#include <array>
#include <type_traits>

#include "backends/portable/copy.h"

namespace voxlace::cpu {
namespace {

using portable::DenseRuns;

/// One of the `DenseRuns`, with the size of its values known.
template <class Bits>
struct Run {
  std::int64_t number;
  std::int64_t row;
  std::int64_t col;
  std::int64_t length;
  const Bits* values;
  Bits magnitude;

  /// 1 or 0, by the sign of a negation, since not every instruction set compares 64-bit lanes.
  [[nodiscard]] Bits is_nonzero(std::int64_t i) const {
    const Bits bits = values[i] & magnitude;
    return static_cast<Bits>(bits | -bits) >> (8 * sizeof(Bits) - 1);
  }
};

/// Calls `body(run)` for each run of a matrix that is not complex.
template <class Body>
void for_each_run(const DenseRuns& dense, std::int64_t runs, const Body& body) {
  portable::visit_size(dense.part_bytes, [&]<class Bits>() {
    if constexpr (std::is_integral_v<Bits>) {
      parallel_for(runs, 4096, [&](std::int64_t first, std::int64_t last) {
        const std::int64_t width = dense.width;
        const auto* values = static_cast<const Bits*>(dense.data);
        const auto magnitude = static_cast<Bits>(dense.magnitude_bits);
        std::int64_t row = first / dense.runs_in_row;
        std::int64_t col = first % dense.runs_in_row * DenseRuns::kLength;
        for (std::int64_t number = first; number < last; ++number) {
          const std::int64_t length = std::min(DenseRuns::kLength, width - col);
          body(Run<Bits>{number, row, col, length, values + row * width + col, magnitude});
          col += length;
          if (col < width) continue;
          col = 0;
          ++row;
        }
      });
    }
  });
}

}  // namespace

void NonzeroExecutor::for_each(const Context& ctx, std::int64_t runs,
                               const portable::CountRuns& kernel) {
  if (kernel.dense.is_complex) return host::Executor<false>::for_each(ctx, runs, kernel);
  for_each_run(kernel.dense, runs, [&]<class Bits>(const Run<Bits>& run) {
    Bits count = 0;
    for (std::int64_t i = 0; i < run.length; ++i) count += run.is_nonzero(i);
    kernel.counts[run.number] = static_cast<std::int64_t>(count);
  });
}

void NonzeroExecutor::for_each(const Context& ctx, std::int64_t runs,
                               const portable::WriteNonzeros& kernel) {
  const std::int64_t* starts = kernel.starts;
  const portable::Entries& out = kernel.out;
  if (kernel.dense.is_complex || out.items != 1 || starts[runs] > out.nnz)
    return host::Executor<false>::for_each(ctx, runs, kernel);
  for_each_run(kernel.dense, runs, [&]<class Bits>(const Run<Bits>& run) {
    const std::int64_t first = starts[run.number];
    const std::int64_t last = starts[run.number + 1];
    if (out.is_csr && run.col + run.length == kernel.dense.width) out.rows.set(run.row + 1, last);
    if (first == last) return;
    std::array<std::int64_t, DenseRuns::kLength> cols;
    for (std::int64_t i = 0, found = 0; i < run.length; ++i) {
      cols[found] = run.col + i;
      found += static_cast<std::int64_t>(run.is_nonzero(i));
    }
    for (std::int64_t at = first; at < last; ++at) {
      out.cols.set(at, cols[at - first]);
      if (!out.is_csr) out.rows.set(at, run.row);
    }
  });
  if (out.active.data != nullptr) out.active.set(0, starts[runs]);
}

}  // namespace voxlace::cpu
