#include "backends/cpu/sparse/index_microkernels.h"

#include <hwy/contrib/sort/vqsort.h>

#include <numeric>
#include <vector>

#include "backends/cpu/instruction_sets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/sparse/index_microkernels.cpp"
#include <hwy/foreach_target.h>  // Includes this file again for each instruction set.
#include <hwy/highway.h>

#include "backends/cpu/vector_sizes.h"

HWY_BEFORE_NAMESPACE();
namespace voxlace::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr std::int64_t kWidth = kLanes<std::int32_t>;
/// A row whose ranks fit the bits of a word.
constexpr std::int64_t kShortRow = 64;

/// One row's part of a merge. Its distinct columns go to `distinct[next]` and on.
struct Row {
  const std::int32_t* cols;
  std::int64_t length;
  std::int32_t* slots;
  std::int32_t* distinct;
  std::int32_t next;
};

/// An entry's rank is the count of lesser columns, which duplicates share. Comparing all pairs has
/// no branch to mispredict. Reads up to `kShortRow` columns, whatever the length.
HWY_INLINE std::int32_t merge_by_ranks(const Row row) {
  const hn::ScalableTag<std::int32_t> tag;
  alignas(64) std::int32_t ranks[kShortRow];
  for (std::int64_t first = 0; first < row.length; first += 2 * kWidth) {
    const auto left = hn::LoadU(tag, row.cols + first);
    const auto right = hn::LoadU(tag, row.cols + first + kWidth);
    auto left_ranks = hn::Zero(tag);
    auto right_ranks = hn::Zero(tag);
    for (std::int64_t i = 0; i < row.length; ++i) {
      const auto col = hn::Set(tag, row.cols[i]);
      left_ranks = hn::Sub(left_ranks, hn::VecFromMask(tag, hn::Lt(col, left)));
      right_ranks = hn::Sub(right_ranks, hn::VecFromMask(tag, hn::Lt(col, right)));
    }
    hn::Store(left_ranks, tag, ranks + first);
    hn::Store(right_ranks, tag, ranks + first + kWidth);
  }
  std::uint64_t taken = 0;
  for (std::int64_t i = 0; i < row.length; ++i) taken |= std::uint64_t{1} << ranks[i];
  for (std::int64_t i = 0; i < row.length; ++i) {
    const std::uint64_t lesser = taken & ((std::uint64_t{1} << ranks[i]) - 1);
    const std::int32_t slot = row.next + static_cast<std::int32_t>(hwy::PopCount(lesser));
    row.distinct[slot] = row.cols[i];
    row.slots[i] = slot;
  }
  return row.next + static_cast<std::int32_t>(hwy::PopCount(taken));
}

std::int32_t merge_by_sorting(const Row row, const hwy::Sorter& sorter,
                              std::vector<std::uint64_t>& keys) {
  keys.resize(row.length);
  for (std::size_t i = 0; i < keys.size(); ++i)
    keys[i] = static_cast<std::uint64_t>(row.cols[i]) << 32 | i;
  sorter(keys.data(), keys.size(), hwy::SortAscending());
  std::int32_t slot = row.next - 1;
  std::int32_t previous = -1;
  for (const std::uint64_t key : keys) {
    const auto col = static_cast<std::int32_t>(key >> 32);
    slot += col != previous ? 1 : 0;
    row.distinct[slot] = previous = col;
    row.slots[static_cast<std::uint32_t>(key)] = slot;
  }
  return slot + 1;
}

/// Whether the columns rise everywhere but at the starts of rows.
bool is_merged(const RowsToMerge& rows) {
  const std::int32_t* cols = rows.cols.data();
  const std::int64_t end = rows.starts.back();
  std::int32_t falls = 0;
  for (std::int64_t at = rows.starts[0] + 1; at < end; ++at) falls += cols[at] <= cols[at - 1];
  for (std::size_t row = 1; row < rows.starts.size() && rows.starts[row] < end; ++row) {
    const std::int32_t at = rows.starts[row];
    if (at > rows.starts[row - 1]) falls -= cols[at] <= cols[at - 1];
  }
  return falls == 0;
}

}  // namespace

std::int32_t merge_each_row(const RowsToMerge& rows) {
  const std::int32_t first = rows.starts[0];
  const std::int32_t last = rows.starts.back();
  if (is_merged(rows)) {
    std::copy(rows.cols.begin() + first, rows.cols.begin() + last, rows.distinct);
    std::iota(rows.slots + first, rows.slots + last, 0);
    for (std::size_t i = 1; i < rows.starts.size(); ++i) rows.ends[i - 1] = rows.starts[i] - first;
    return last - first;
  }
  const hwy::Sorter sorter;
  std::vector<std::uint64_t> keys;
  std::int32_t next = 0;
  for (std::size_t i = 0; i + 1 < rows.starts.size(); ++i) {
    const std::int32_t at = rows.starts[i];
    const Row row{rows.cols.data() + at, rows.starts[i + 1] - at, rows.slots + at, rows.distinct,
                  next};
    const bool is_short = row.length <= kShortRow && at + kShortRow <= std::ssize(rows.cols);
    rows.ends[i] = next = is_short ? merge_by_ranks(row) : merge_by_sorting(row, sorter, keys);
  }
  return next;
}

/// The compiler makes vectors of this loop, with each instruction set's minimum and maximum.
IndexBounds find_bounds(std::span<const std::int32_t> indices) {
  IndexBounds bounds;
  for (const std::int32_t index : indices) bounds.include({index, index});
  return bounds;
}

}  // namespace voxlace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlace::cpu {
namespace {
HWY_EXPORT(merge_each_row);
HWY_EXPORT(find_bounds);
}  // namespace

std::int32_t merge_rows(const RowsToMerge& rows) {
  return HWY_DYNAMIC_DISPATCH(merge_each_row)(rows);
}

IndexBounds bounds_of(std::span<const std::int32_t> indices) {
  return HWY_DYNAMIC_DISPATCH(find_bounds)(indices);
}

}  // namespace voxlace::cpu
#endif
