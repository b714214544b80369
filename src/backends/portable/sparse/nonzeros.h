#pragma once

#include <algorithm>
#include <cstdint>

#include "backends/portable/sparse/faults.h"
#include "core/arithmetic.h"

namespace voxlace::portable {

/// A (B, m, n) array of any type, cut into runs of columns. A value is zero if all bits of its
/// parts are, signs aside, so NaN is not.
struct DenseRuns {
  static constexpr std::int64_t kLength = 32;

  const void* data;
  std::int64_t height;
  std::int64_t width;
  std::int64_t runs_in_row;
  bool is_complex;
  int part_bytes;
  std::uint64_t magnitude_bits;

  explicit DenseRuns(const Array& dense)
      : data(dense.address()),
        height(dense.shape()[1]),
        width(dense.shape()[2]),
        runs_in_row(std::max<std::int64_t>(ceil_div(width, kLength), 1)),
        is_complex(voxlace::is_complex(dense.dtype())),
        part_bytes(static_cast<int>(size_of(dense.dtype())) / (is_complex ? 2 : 1)),
        magnitude_bits(~std::uint64_t{0} >> (is_integer(dense.dtype()) ? 0 : 65 - 8 * part_bytes)) {
  }

  [[nodiscard]] VOXLACE_HD std::int64_t runs_in_item() const { return height * runs_in_row; }

  [[nodiscard]] VOXLACE_HD bool is_nonzero(std::int64_t at) const {
    return ((is_complex ? part(2 * at) | part(2 * at + 1) : part(at)) & magnitude_bits) != 0;
  }

  /// Calls `visit(col)` for each value of a run that is not zero.
  template <class Visit>
  VOXLACE_HD void walk(std::int64_t run, const Visit& visit) const {
    const std::int64_t row = run / runs_in_row;
    const std::int64_t first = (run - row * runs_in_row) * kLength;
    const std::int64_t last = first + kLength < width ? first + kLength : width;
    for (std::int64_t col = first; col < last; ++col) {
      if (is_nonzero(row * width + col)) visit(col);
    }
  }

 private:
  [[nodiscard]] VOXLACE_HD std::uint64_t part(std::int64_t at) const {
    if (part_bytes == 4) return static_cast<const std::uint32_t*>(data)[at];
    if (part_bytes == 8) return static_cast<const std::uint64_t*>(data)[at];
    if (part_bytes == 2) return static_cast<const std::uint16_t*>(data)[at];
    return static_cast<const std::uint8_t*>(data)[at];
  }
};

struct CountRuns {
  DenseRuns dense;
  std::int64_t* counts;

  VOXLACE_HD void operator()(std::int64_t run) const {
    std::int64_t count = 0;
    dense.walk(run, [&](std::int64_t /*col*/) { ++count; });
    counts[run] = count;
  }
};

/// Holds each item after the first to the first's pattern.
struct CompareItems {
  DenseRuns dense;
  SparseFaultRecord* record;

  VOXLACE_HD void operator()(std::int64_t other, std::int64_t first, std::int64_t last) const {
    const std::int64_t start = (other + 1) * dense.height * dense.width;
    for (std::int64_t at = first; at < last; ++at) {
      if (dense.is_nonzero(at) != dense.is_nonzero(start + at))
        return report_place(*record, start + at);
    }
  }
};

struct DescribeNonzeros {
  DenseRuns dense;
  const std::int64_t* starts;
  std::int64_t items;
  std::int64_t capacity;
  SparseFaultRecord* record;

  VOXLACE_HD void operator()(std::int64_t /*only*/) const {
    const std::int64_t runs = dense.runs_in_item();
    std::int64_t most = 0;
    for (std::int64_t item = 0; item < items; ++item) {
      const std::int64_t count = starts[(item + 1) * runs] - starts[item * runs];
      if (count > most) most = count;
    }
    record->value = most;
    if (record->position != 0) {
      const auto area = static_cast<std::uint64_t>(dense.height * dense.width);
      record->kind = SparseFault::items_differ;
      record->item = static_cast<std::int64_t>(~record->position / area);
      record->position = ~record->position % area;
      record->limit = dense.width;
    } else if (most > capacity) {
      record->kind = SparseFault::overflow;
      record->limit = capacity;
    }
  }
};

/// Entries beyond the result's nnz are left out.
struct WriteNonzeros {
  DenseRuns dense;
  const std::int64_t* starts;
  Entries out;

  VOXLACE_HD void operator()(std::int64_t run) const {
    const std::int64_t item = run / dense.runs_in_item();
    const std::int64_t first_run = item * dense.runs_in_item();
    const std::int64_t row = (run - first_run) / dense.runs_in_row;
    std::int64_t count = starts[run] - starts[first_run];
    if (starts[run + 1] > starts[run]) {
      dense.walk(run, [&](std::int64_t col) {
        if (count >= out.nnz) return;
        out.cols.set(item * out.nnz + count, col);
        if (!out.is_csr) out.rows.set(item * out.nnz + count, row);
        ++count;
      });
    }
    if ((run + 1) % dense.runs_in_row != 0) return;
    if (count > out.nnz) count = out.nnz;
    if (out.is_csr) out.rows.set(row + 1, count);
    if (row + 1 == dense.height && out.active.data != nullptr) out.active.set(item, count);
  }
};

}  // namespace voxlace::portable
