#pragma once

#include <cstdint>

#include "backends/portable/array_math/scalars.h"
#include "backends/portable/array_math/spans.h"

namespace voxlace::portable {

template <class T>
struct CheckRange {
  const T* values;
  std::int64_t least;
  std::int64_t greatest;
  Alarm alarm;

  VOXLACE_HD void operator()(std::int64_t i) const {
    if (values[i] < least || values[i] > greatest) alarm.raise(values[i]);
  }
};

template <class T>
struct ResolveRows {
  const T* index;
  std::int64_t count;
  Alarm alarm;
  std::int32_t* rows;

  VOXLACE_HD void operator()(std::int64_t i) const {
    const std::int64_t given = index[i];
    const std::int64_t row = given < 0 ? given + count : given;
    const bool exists = row >= 0 && row < count;
    if (!exists) alarm.raise(given);
    rows[i] = exists ? static_cast<std::int32_t>(row) : -1;
  }
};

template <class Word>
struct TakeRows {
  const Word* values;
  const std::int32_t* rows;
  Word* out;
  std::int64_t cols;

  VOXLACE_HD void operator()(std::int64_t first, std::int64_t last) const {
    if (cols == 1) {
      for (std::int64_t i = first; i < last; ++i) out[i] = rows[i] < 0 ? Word{} : values[rows[i]];
      return;
    }
    for_spans(first, last, cols, [&](std::int64_t row, std::int64_t begin, std::int64_t end) {
      const std::int64_t source = rows[row];
      for (std::int64_t col = begin; col < end; ++col) {
        out[row * cols + col] = source < 0 ? Word{} : values[source * cols + col];
      }
    });
  }
};

/// For few threads: each reads the whole index, and keeps to its own range of rows.
template <class T>
struct ScatterInOrder {
  Combiner combiner;
  const std::int32_t* rows;
  std::int64_t count;
  const T* values;
  T* out;
  std::int64_t cols;

  void operator()(std::int64_t first_row, std::int64_t last_row) const {
    scalars::visit_combiner<T>(combiner, [&](const auto& combine) {
      for (std::int64_t i = 0; i < count; ++i) {
        if (rows[i] < first_row || rows[i] >= last_row) continue;
        T* __restrict__ to = out + rows[i] * cols;
        const T* from = values + i * cols;
        if (cols == 1) {
          *to = combine(*to, *from);
        } else {
          for (std::int64_t col = 0; col < cols; ++col) to[col] = combine(to[col], from[col]);
        }
      }
    });
  }
};

/// For a thread to each element, after the index has been grouped by row.
template <class T>
struct ScatterGroups {
  Combiner combiner;
  const std::int32_t* starts;
  const std::int32_t* entries;
  const T* values;
  T* out;
  std::int64_t cols;

  VOXLACE_HD void operator()(std::int64_t at) const {
    const std::int64_t row = static_cast<std::uint32_t>(at) / static_cast<std::uint32_t>(cols);
    const std::int32_t end = starts[row + 1];
    if (starts[row] == end) return;
    const std::int32_t begin = combiner == Combiner::replace ? end - 1 : starts[row];
    const T* column = values + (at - row * cols);
    scalars::visit_combiner<T>(combiner, [&](const auto& combine) {
      T result = out[at];
      for (std::int32_t i = begin; i < end; ++i)
        result = combine(result, column[entries[i] * cols]);
      out[at] = result;
    });
  }
};

/// Flags in tiles: first each tile's count, and then, from the counts' sums, its positions.
template <int Tile>
struct ListFlags {
  const std::uint8_t* flags;
  std::int64_t size;
  std::int64_t* starts;
  /// Null while counting.
  std::int64_t* out;

  VOXLACE_HD void operator()(std::int64_t tile) const {
    const std::int64_t end = (tile + 1) * Tile < size ? (tile + 1) * Tile : size;
    if (out == nullptr) {
      int count = 0;
      for (std::int64_t i = tile * Tile; i < end; ++i) count += flags[i] != 0 ? 1 : 0;
      starts[tile] = count;
      return;
    }
    // A position is overwritten unless its flag is set, which spares a branch that would
    // mispredict.
    const std::int64_t last = starts[tile + 1];
    for (std::int64_t i = tile * Tile, at = starts[tile]; at < last; ++i) {
      out[at] = i;
      at += flags[i] != 0 ? 1 : 0;
    }
  }
};

template <class T>
struct MakeSortKeys {
  const T* values;
  /// All ones, as wide as `T`, to descend.
  std::uint64_t flip;
  std::uint64_t* keys;

  VOXLACE_HD void operator()(std::int64_t i) const {
    keys[i] = scalars::sort_key(values[i]) ^ flip;
  }
};

/// Searches for `Batch` queries in step, so that their loads overlap.
template <int Batch>
struct SearchKeys {
  const std::uint64_t* sorted;
  std::int64_t count;
  const std::uint64_t* queries;
  bool right;
  std::int64_t* out;

  VOXLACE_HD void operator()(std::int64_t first, std::int64_t last) const {
    for (std::int64_t at = first; at < last; at += Batch) {
      std::uint64_t bounds[Batch];
      std::int64_t places[Batch] = {};
      for (int i = 0; i < Batch; ++i) bounds[i] = queries[at + i < last ? at + i : at];
      for (std::int64_t left = count; left > 0; left /= 2) {
        for (int i = 0; i < Batch; ++i) {
          const std::uint64_t key = sorted[places[i] + (left - 1) / 2];
          const bool is_before = right ? key <= bounds[i] : key < bounds[i];
          places[i] += -static_cast<std::int64_t>(is_before) & (left + 1) / 2;
        }
      }
      for (int i = 0; i < Batch && at + i < last; ++i) out[at + i] = places[i];
    }
  }
};

}  // namespace voxlace::portable
