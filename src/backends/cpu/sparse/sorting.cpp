#include "backends/cpu/sparse/sorting.h"

#include <atomic>
#include <numeric>
#include <utility>
#include <vector>

#include "backends/cpu/scratch.h"
#include "backends/cpu/sparse/entry_reader.h"
#include "backends/cpu/sparse/index_microkernels.h"
#include "core/arithmetic.h"
#include "core/interrupt.h"
#include "core/parallel.h"

namespace voxlace::cpu {
namespace {

using Block = EntryReader::Block;

/// Entries in a task.
constexpr std::int64_t kGrain = 1 << 15;
/// How many entries ahead a scattered write is announced.
constexpr std::size_t kFetchAhead = 16;

struct SortedRows {
  std::span<std::int32_t> indptr;
  std::int32_t* indices;
  std::int32_t* perm;

  [[nodiscard]] std::int64_t height() const { return std::ssize(indptr) - 1; }
};

/// The row of the entry before `at`, or -1.
std::int32_t row_before(const EntryReader& entries, std::int64_t at) {
  EntryReader::Buffer buffer;
  return at == 0 ? -1 : entries.rows(at - 1, at, buffer)[0];
}

bool rows_ascend(const EntryReader& entries) {
  std::atomic<bool> ascend = true;
  parallel_for(entries.count(), kGrain, [&](std::int64_t first, std::int64_t last) {
    EntryReader::Buffer buffer;
    for (; first < last && ascend; first += EntryReader::kBlock) {
      const Block rows = entries.rows(first, last, buffer);
      int falls = rows[0] < row_before(entries, first);
      for (std::size_t i = 1; i < rows.size(); ++i) falls |= rows[i] < rows[i - 1];
      if (falls != 0) ascend = false;
    }
  });
  return ascend;
}

/// For entries whose rows ascend.
void mark_rows(const EntryReader& entries, const SortedRows& out) {
  parallel_for(entries.count(), kGrain, [&](std::int64_t first, std::int64_t last) {
    entries.for_each_block(first, last, [&](std::int64_t at, Block rows, Block cols) {
      std::int32_t row = row_before(entries, at);
      for (std::size_t i = 0; i < rows.size(); ++i) {
        while (row < rows[i]) out.indptr[++row] = static_cast<std::int32_t>(at + i);
      }
      std::ranges::copy(cols, out.indices + at);
      std::iota(out.perm + at, out.perm + at + rows.size(), static_cast<std::int32_t>(at));
    });
  });
  std::ranges::fill(out.indptr.subspan(row_before(entries, entries.count()) + 1),
                    static_cast<std::int32_t>(entries.count()));
}

/// A stable counting sort. Each slice of the entries counts its own rows, so there are no more
/// slices than keep those counts fewer than the entries.
void sort_by_row(const Context& ctx, const EntryReader& entries, const SortedRows& out) {
  const std::int64_t count = entries.count();
  const std::int64_t height = out.height();
  const std::int64_t slices =
      std::clamp<std::int64_t>(count / std::max(height, kGrain), 1, get_num_threads());
  const std::int64_t size = ceil_div(count, slices);
  const Scratch<std::int32_t> cursors(ctx, slices * height);
  const auto cursors_of = [&](std::int64_t first) {
    return cursors.data() + first / size * height;
  };

  parallel_for(count, size, [&](std::int64_t first, std::int64_t last) {
    std::int32_t* counts = cursors_of(first);
    std::fill_n(counts, height, 0);
    EntryReader::Buffer buffer;
    for (; first < last; first += EntryReader::kBlock) {
      for (const std::int32_t row : entries.rows(first, last, buffer)) ++counts[row];
    }
  });
  std::int32_t total = 0;
  for (std::int64_t row = 0; row < height; ++row) {
    out.indptr[row] = total;
    for (std::int64_t at = row; at < slices * height; at += height)
      total += std::exchange(cursors.data()[at], total);
  }
  out.indptr[height] = total;

  parallel_for(count, size, [&](std::int64_t first, std::int64_t last) {
    std::int32_t* next = cursors_of(first);
    entries.for_each_block(first, last, [&](std::int64_t at, Block rows, Block cols) {
      check_interrupt();
      // All of a block's places are known before any is written, so that they can be fetched.
      std::array<std::int32_t, EntryReader::kBlock + kFetchAhead> places;
      for (std::size_t i = 0; i < rows.size(); ++i) places[i] = next[rows[i]]++;
      std::fill_n(&places[rows.size()], kFetchAhead, 0);
      for (std::size_t i = 0; i < rows.size(); ++i) {
        __builtin_prefetch(out.indices + places[i + kFetchAhead], 1);
        __builtin_prefetch(out.perm + places[i + kFetchAhead], 1);
        out.indices[places[i]] = cols[i];
        out.perm[places[i]] = static_cast<std::int32_t>(at + i);
      }
    });
  });
}

/// In int32. A CSR has no `perm`.
sparse::Compressed rows_of(const Context& ctx, const sparse::Indices& indices) {
  if (indices.format == sparse::Format::csr) {
    const auto narrowed = [&](const Array& array) {
      if (array.dtype() == DType::int32) return array;
      Array copy = ctx.empty(array.shape(), DType::int32);
      std::ranges::copy(array.span<std::int64_t>(), copy.data<std::int32_t>());
      return copy;
    };
    return {narrowed(indices.rows), narrowed(indices.cols)};
  }
  sparse::Compressed rows{ctx.empty({indices.shape[0] + 1}, DType::int32),
                          ctx.empty({indices.nnz()}, DType::int32),
                          ctx.empty({indices.nnz()}, DType::int32)};
  cpu::compress(ctx, indices, false, rows);
  return rows;
}

}  // namespace

void compress(const Context& ctx, const sparse::Indices& indices, bool transposed,
              const sparse::Compressed& out) {
  const EntryReader entries(indices, transposed);
  const SortedRows rows{out.indptr.span<std::int32_t>(), out.indices.data<std::int32_t>(),
                        out.perm.data<std::int32_t>()};
  rows_ascend(entries) ? mark_rows(entries, rows) : sort_by_row(ctx, entries, rows);
  std::fill(rows.indices + entries.count(), rows.indices + indices.nnz(), 0);
  std::iota(rows.perm + entries.count(), rows.perm + indices.nnz(),
            static_cast<std::int32_t>(entries.count()));
}

void expand_rows(const sparse::Indices& csr, const Array& rows) {
  const EntryReader entries(csr);
  parallel_for(entries.count(), kGrain, [&](std::int64_t first, std::int64_t last) {
    EntryReader::Buffer buffer;
    for (; first < last; first += EntryReader::kBlock)
      store_indices(entries.rows(first, last, buffer), rows, first);
  });
  const portable::IndexView padded(rows);
  for (std::int64_t at = entries.count(); at < rows.size(); ++at) padded.set(at, 0);
}

void merge_duplicates(const Context& ctx, const sparse::Indices& indices,
                      const sparse::MergedIndices& out) {
  const std::int64_t count = EntryReader(indices).count();
  auto* slots = out.slots.data<std::int32_t>();
  std::fill(slots + count, slots + indices.nnz(), -1);
  if (count == 0) return;

  const sparse::Compressed rows = rows_of(ctx, indices);
  const std::span<const std::int32_t> starts = rows.indptr.span<std::int32_t>();
  const auto* perm = rows.perm.data<std::int32_t>();
  const Array sorted_slots = perm != nullptr ? ctx.empty({count}, DType::int32) : out.slots;
  auto* local_slots = sorted_slots.data<std::int32_t>();
  const Scratch<std::int32_t> distinct(ctx, count);
  const Array indptr = ctx.empty(rows.indptr.shape(), DType::int32);
  std::int32_t* ends = indptr.data<std::int32_t>() + 1;
  ends[-1] = 0;

  // A task merges the rows that start in its share of the entries, and numbers its slots from zero.
  const std::int64_t tasks = count / kGrain + 1;
  const auto first_row = [&](std::int64_t task) {
    return std::lower_bound(starts.begin(), starts.end() - 1, task * kGrain) - starts.begin();
  };
  std::vector<std::int32_t> offsets(tasks + 1);
  parallel_tasks(tasks, get_num_threads(), [&](std::int64_t task, int /*thread*/) {
    const std::int64_t row = first_row(task);
    offsets[task + 1] = merge_rows({starts.subspan(row, first_row(task + 1) - row + 1),
                                    rows.indices.span<std::int32_t>(),
                                    distinct.data() + starts[row], ends + row, local_slots});
  });
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());

  parallel_tasks(tasks, get_num_threads(), [&](std::int64_t task, int /*thread*/) {
    const std::int64_t row = first_row(task);
    const std::int64_t end_row = first_row(task + 1);
    const std::int32_t offset = offsets[task];
    const std::int64_t first = starts[row];
    const std::int64_t last = starts[end_row];
    store_indices(Block(distinct.data() + first, offsets[task + 1] - offset), out.indices.cols,
                  offset);
    for (std::int64_t i = row; i < end_row; ++i) ends[i] += offset;
    if (perm == nullptr) {
      for (std::int64_t at = first; at < last; ++at) slots[at] += offset;
    } else {
      for (std::int64_t at = first; at < last; ++at) {
        __builtin_prefetch(slots + perm[std::min<std::int64_t>(at + kFetchAhead, last - 1)], 1);
        slots[perm[at]] = local_slots[at] + offset;
      }
    }
  });

  if (indices.format == sparse::Format::csr)
    return store_indices(indptr.span<std::int32_t>(), out.indices.rows, 0);
  cpu::expand_rows({.rows = indptr, .cols = out.indices.cols, .shape = indices.shape},
                   out.indices.rows.slice(0, 0, offsets.back()));
  portable::IndexView(out.indices.active_nnz).set(0, offsets.back());
}

}  // namespace voxlace::cpu
