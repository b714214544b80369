#include "backends/cpu/sparse/patterns.h"

#include <atomic>
#include <type_traits>

#include "backends/cpu/sparse/entry_reader.h"
#include "backends/cpu/sparse/nonzeros.h"
#include "backends/cpu/sparse/sorting.h"
#include "backends/portable/sparse/patterns.h"

namespace voxlace::cpu {
namespace {

struct Survey {
  bool is_in_range;
  bool ascends;
};

/// Of the first `count` indices, which should be from 0 to `greatest`.
Survey survey(const Array& array, std::int64_t count, std::int64_t greatest) {
  std::atomic<bool> is_in_range = true;
  std::atomic<bool> ascends = true;
  visit_among<std::int32_t, std::int64_t>(array.dtype(), [&]<class Index>() {
    const Index* indices = array.data<Index>();
    const auto limit = static_cast<Index>(greatest);
    parallel_for(count, 1 << 17, [&](std::int64_t first, std::int64_t last) {
      // Each difference wraps around, and has its sign bit set if the comparison fails.
      using Bits = std::make_unsigned_t<Index>;
      const auto outside = [&](Bits index) { return index | (static_cast<Bits>(limit) - index); };
      Bits outliers = outside(indices[first]);
      Bits falls = 0;
      for (std::int64_t i = std::max<std::int64_t>(first, 1); i < last; ++i) {
        outliers |= outside(indices[i]);
        falls |= static_cast<Bits>(indices[i]) - static_cast<Bits>(indices[i - 1]);
      }
      if (static_cast<Index>(outliers) < 0) is_in_range = false;
      if (static_cast<Index>(falls) < 0) ascends = false;
    });
  });
  return {is_in_range, ascends};
}

/// Whether no index is bad. Only then does it write `record`.
bool is_sound(const sparse::Indices& indices, SparseFaultRecord& record) {
  const portable::Entries entries(indices);
  std::int64_t count = entries.active.data != nullptr ? entries.active[0] : entries.nnz;
  if (count < 0 || count > entries.nnz) return false;
  const Survey rows = entries.is_csr ? survey(indices.rows, entries.height + 1, entries.nnz)
                                     : survey(indices.rows, count, entries.height - 1);
  if (!rows.is_in_range) return false;
  if (entries.is_csr) {
    if (!rows.ascends || entries.rows[0] != 0) return false;
    count = entries.rows[entries.height];
  }
  if (!survey(indices.cols, count, entries.width - 1).is_in_range) return false;
  record.rows_fall = rows.ascends ? 0 : 1;
  return true;
}

/// The portable kernels name a bad index, and serve vast shapes and batches of patterns.
struct Patterns final : PatternKernels {
  portable::Patterns<NonzeroExecutor> general;

  void find_faults(const Context& ctx, const sparse::Indices& indices,
                   const Array& faults) const override {
    if (!EntryReader::can_read(indices) || !is_sound(indices, *portable::record_of(faults)))
      general.find_faults(ctx, indices, faults);
  }

  void copy_indices(const Context& ctx, const Array& source, const Array& faults,
                    const Array& target) const override {
    general.copy_indices(ctx, source, faults, target);
  }

  void compress(const Context& ctx, const sparse::Indices& indices, bool transposed,
                const sparse::Compressed& out) const override {
    if (EntryReader::can_read(indices)) return cpu::compress(ctx, indices, transposed, out);
    general.compress(ctx, indices, transposed, out);
  }

  void row_order(const Context& ctx, const Array& indptr, const Array& out) const override {
    general.row_order(ctx, indptr, out);
  }

  void expand_rows(const Context& ctx, const sparse::Indices& csr,
                   const Array& rows) const override {
    if (EntryReader::can_read(csr)) return cpu::expand_rows(csr, rows);
    general.expand_rows(ctx, csr, rows);
  }

  void merge_duplicates(const Context& ctx, const sparse::Indices& indices,
                        const sparse::MergedIndices& out) const override {
    constexpr std::int64_t kRowsForEachEntry = 4;
    const bool can_list_rows = indices.shape[0] <= kRowsForEachEntry * indices.rows.size();
    if (EntryReader::can_read(indices) && can_list_rows)
      return cpu::merge_duplicates(ctx, indices, out);
    general.merge_duplicates(ctx, indices, out);
  }

  [[nodiscard]] Array count_nonzeros(const Context& ctx, const Array& dense, sparse::Format format,
                                     std::int64_t capacity, const Array& faults) const override {
    return general.count_nonzeros(ctx, dense, format, capacity, faults);
  }

  void write_nonzeros(const Context& ctx, const Array& dense, const Array& counts,
                      const sparse::Indices& out) const override {
    general.write_nonzeros(ctx, dense, counts, out);
  }
};

}  // namespace

const PatternKernels& pattern_kernels() {
  static const Patterns kernels;
  return kernels;
}

}  // namespace voxlace::cpu
