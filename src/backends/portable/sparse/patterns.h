#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

#include "backends/portable/sparse/faults.h"
#include "backends/portable/sparse/merging.h"
#include "backends/portable/sparse/nonzeros.h"
#include "backends/portable/sparse/sorting.h"

namespace voxlace::portable {

template <class Executor>
struct Patterns final : PatternKernels {
  void find_faults(const Context& ctx, const sparse::Indices& indices,
                   const Array& faults) const override {
    const FaultPlaces places{Entries(indices), record_of(faults)};
    Executor::for_each(ctx, places.counts() + places.entries.count(), FindFirstFault{places});
    Executor::for_each(ctx, 1, DescribeFirstFault{places});
  }

  void copy_indices(const Context& ctx, const Array& source, const Array& faults,
                    const Array& target) const override {
    Executor::for_each(ctx, target.size(),
                       CopyIndices{IndexView(source), record_of(faults), IndexView(target)});
  }

  void compress(const Context& ctx, const sparse::Indices& indices, bool transposed,
                const sparse::Compressed& out) const override {
    const Entries entries(indices);
    const std::int64_t all_rows = out.indptr.size() - 1;
    const Array rows = ctx.empty({entries.count()}, DType::int32);
    const Array cols = ctx.empty({entries.count()}, out.indices.dtype());
    for_each_entry<Executor>(ctx, entries,
                             PlaceInBlocks{out.shape[0], out.shape[1], all_rows, transposed,
                                           rows.data<std::int32_t>(), IndexView(cols)});
    const Groups groups = Executor::group_entries(ctx, rows, all_rows + 1);
    copy_indices(ctx, groups.starts, {}, out.indptr);
    copy_indices(ctx, groups.entries, {}, out.perm);
    Executor::for_each(
        ctx, entries.count(),
        GatherIndices{IndexView(cols), out.perm.data<std::int32_t>(), IndexView(out.indices)});
  }

  void row_order(const Context& ctx, const Array& indptr, const Array& out) const override {
    const std::int64_t longest = indptr.dtype() == DType::int32
                                     ? std::numeric_limits<std::int32_t>::max()
                                     : (std::int64_t{1} << 40) - 1;
    const Array keys = ctx.empty(out.shape(), DType::int64);
    Executor::for_each(ctx, out.size(),
                       RankRowLengths{IndexView(indptr), longest, keys.data<std::int64_t>()});
    copy_indices(ctx, sort_positions<Executor>(ctx, keys, longest), {}, out);
  }

  void expand_rows(const Context& ctx, const sparse::Indices& csr,
                   const Array& rows) const override {
    for_each_entry<Executor>(ctx, Entries(csr), WriteRows{IndexView(rows)});
  }

  void merge_duplicates(const Context& ctx, const sparse::Indices& indices,
                        const sparse::MergedIndices& out) const override {
    const Entries entries(indices);
    const std::int64_t count = entries.count();
    const Array rows = ctx.empty({count}, DType::int64);
    const Array cols = ctx.empty({count}, DType::int64);
    const MergeKeys keys{entries.height, rows.data<std::int64_t>(), cols.data<std::int64_t>()};
    for_each_entry<Executor>(ctx, entries, keys);
    const Array order =
        sort_positions<Executor>(ctx, rows, entries.items * (entries.height + 1),
                                 sort_positions<Executor>(ctx, cols, entries.width));

    const Array distinct = ctx.zeros({count + 1}, DType::int64);
    const SortedEntries sorted{keys, order.data<std::int32_t>(), entries.nnz,
                               distinct.data<std::int64_t>()};
    Executor::for_each(ctx, count, MarkDistinct{sorted});
    Executor::exclusive_sum(ctx, distinct);
    const Entries merged(out.indices);
    Executor::for_each(ctx, count, WriteDistinct{sorted, merged, out.slots.data<std::int32_t>()});
    Executor::for_each(ctx, merged.is_csr ? merged.height + 1 : merged.items,
                       CountDistinct{sorted, merged});
  }

  [[nodiscard]] Array count_nonzeros(const Context& ctx, const Array& dense, sparse::Format format,
                                     std::int64_t capacity, const Array& faults) const override {
    const DenseRuns runs(dense);
    std::int64_t items = dense.rows();
    if (format == sparse::Format::csr && items > 1) {
      Executor::for_each_span(ctx, items - 1, runs.height * runs.width,
                              CompareItems{runs, record_of(faults)});
      items = 1;
    }
    Array counts = ctx.zeros({items * runs.runs_in_item() + 1}, DType::int64);
    auto* starts = counts.data<std::int64_t>();
    Executor::for_each(ctx, counts.size() - 1, CountRuns{runs, starts});
    Executor::exclusive_sum(ctx, counts);
    Executor::for_each(ctx, 1, DescribeNonzeros{runs, starts, items, capacity, record_of(faults)});
    return counts;
  }

  void write_nonzeros(const Context& ctx, const Array& dense, const Array& counts,
                      const sparse::Indices& out) const override {
    Executor::for_each(ctx, counts.size() - 1,
                       WriteNonzeros{DenseRuns(dense), counts.data<std::int64_t>(), Entries(out)});
  }
};

}  // namespace voxlace::portable
