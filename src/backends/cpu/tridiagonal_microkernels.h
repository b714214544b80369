#pragma once

#include <cstdint>

#include "backends/portable/tridiagonal.h"

// Each lane does the operations of `portable::solve_column`, none of them fused. So a system's
// bits do not depend on the kernel that solves it, and a pivot that cancels there cancels here.

namespace voxlace::cpu {

template <class T>
struct TridiagonalMicrokernels {
  using Batch = portable::TridiagonalBatch<T>;

  /// A system in each lane.
  struct AcrossSystems {
    std::int64_t lanes;
    /// Solves `lanes` systems from `first` on, or those that are left. `scratch` is aligned, and
    /// holds `lanes * m * (3 + k)` values.
    void (*solve)(const Batch& batch, std::int64_t first, T* scratch);
  };

  AcrossSystems wide;
  /// With vectors of 16 bytes.
  AcrossSystems narrow;
  /// A column in each lane: solves columns [first, last) of one system. `scratch` holds m rows.
  void (*across_columns)(const Batch& batch, std::int64_t system, std::int64_t first,
                         std::int64_t last, portable::UpperRow<T>* scratch);
};

/// Those for this processor.
template <class T>
[[nodiscard]] TridiagonalMicrokernels<T> tridiagonal_microkernels();

}  // namespace voxlace::cpu
