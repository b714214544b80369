#pragma once

#include <cstdint>

#include "backends/cpu/narrow_floats.h"
#include "backends/portable/batch_items.h"
#include "backends/portable/rows.h"

namespace voxlace::cpu {

/// The portable kernels that move and reduce rows, with the same results, on the output rows from
/// `first` to before `last`. Rows have at least kFewestChannels.
template <class T>
struct RowMicrokernels {
  template <class Kernel>
  using Loop = void (*)(Kernel kernel, std::int64_t first, std::int64_t last);

  Loop<portable::GatherRows<T, float>> gather;
  /// For rows of whole cache lines that each read one row, without weights. Half types stay cached.
  Loop<portable::GatherRows<T, float>> gather_past_caches;
  Loop<portable::ReduceRows<T, float>> reduce;
  Loop<portable::ReduceRuns<T, float, float>> reduce_runs;
  Loop<portable::ReduceRuns<float, T, float>> reduce_last_runs;
  Loop<portable::Broadcast<T>> broadcast;
};

/// For this processor.
template <class T>
[[nodiscard]] RowMicrokernels<T> row_microkernels();

}  // namespace voxlace::cpu
