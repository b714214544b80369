#pragma once

#include <cstdint>

#include "backends/portable/search.h"
#include "backends/sparse_kernels.h"

namespace voxlace::portable {

/// An int32 or int64 array. Kernels that run once for each pattern are not worth a copy for each.
struct IndexView {
  void* data;
  bool is_wide;

  explicit IndexView(const Array& array)
      : data(array.address()), is_wide(array.dtype() == DType::int64) {}

  VOXLACE_HD std::int64_t operator[](std::int64_t i) const {
    return is_wide ? static_cast<std::int64_t*>(data)[i] : static_cast<std::int32_t*>(data)[i];
  }

  VOXLACE_HD void set(std::int64_t i, std::int64_t value) const {
    if (is_wide) {
      static_cast<std::int64_t*>(data)[i] = value;
    } else {
      static_cast<std::int32_t*>(data)[i] = static_cast<std::int32_t>(value);
    }
  }
};

/// The row that holds `entry`, or `rows` for padding.
VOXLACE_HD inline std::int64_t row_of(IndexView indptr, std::int64_t rows, std::int64_t entry) {
  return partition_point<std::int64_t>(0, rows,
                                       [&](std::int64_t row) { return indptr[row + 1] <= entry; });
}

inline SparseFaultRecord* record_of(const Array& faults) {
  return static_cast<SparseFaultRecord*>(faults.address());
}

/// Row and column are zero in the padding.
struct Entry {
  std::int64_t item = 0;
  std::int64_t row = 0;
  std::int64_t col = 0;
  bool is_stored = false;
};

/// A pattern of either format, with its items' entries numbered in one run.
struct Entries {
  IndexView rows;
  IndexView cols;
  IndexView active;
  const SparseFaultRecord* faults;
  std::int64_t height;
  std::int64_t width;
  std::int64_t nnz;
  std::int64_t items;
  bool is_csr;

  explicit Entries(const sparse::Indices& indices)
      : rows(indices.rows),
        cols(indices.cols),
        active(indices.active_nnz),
        faults(record_of(indices.faults)),
        height(indices.shape[0]),
        width(indices.shape[1]),
        nnz(indices.nnz()),
        items(indices.items().value_or(1)),
        is_csr(indices.format == sparse::Format::csr) {}

  explicit Entries(const CompressedRows& pattern)
      : Entries({.rows = pattern.indptr,
                 .cols = pattern.indices,
                 .shape = {pattern.rows(), pattern.cols}}) {}

  [[nodiscard]] VOXLACE_HD std::int64_t count() const { return items * nnz; }
  [[nodiscard]] VOXLACE_HD std::int64_t item_of(std::int64_t at) const {
    return items == 1 ? 0 : at / nnz;
  }
  [[nodiscard]] VOXLACE_HD bool is_padding(std::int64_t at) const {
    if (is_csr) return at >= rows[height];
    return active.data != nullptr && at - item_of(at) * nnz >= active[item_of(at)];
  }

  /// Calls `visit(position, entry)` for each position from `first` to before `last`.
  template <class Visit>
  VOXLACE_HD void walk(std::int64_t first, std::int64_t last, const Visit& visit) const {
    const bool is_sound = faults == nullptr || !faults->has_bad_index();
    std::int64_t row = is_csr && is_sound ? row_of(rows, height, first) : 0;
    for (std::int64_t at = first; at < last; ++at) {
      if (!is_sound || is_padding(at)) {
        visit(at, Entry{item_of(at)});
        continue;
      }
      while (is_csr && rows[row + 1] <= at) ++row;
      visit(at, Entry{item_of(at), is_csr ? row : rows[at], cols[at], true});
    }
  }
};

template <class Body>
struct EachEntry {
  Entries entries;
  Body body;

  VOXLACE_HD void operator()(std::int64_t copy, std::int64_t first, std::int64_t last) const {
    entries.walk(first, last, [&](std::int64_t at, Entry entry) {
      entry.item += copy;
      body(copy * entries.count() + at, entry);
    });
  }
};

/// Calls `body(position, entry)` for each entry. A shared pattern is repeated for `copies` items.
template <class Executor, class Body>
void for_each_entry(const Context& ctx, const Entries& entries, const Body& body,
                    std::int64_t copies = 1) {
  Executor::for_each_span(ctx, copies, entries.count(), EachEntry<Body>{entries, body});
}

}  // namespace voxlace::portable
