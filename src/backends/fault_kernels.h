#pragma once

#include <cstdint>
#include <span>

#include "backends/backend.h"

// Kernels that write to fault logs, and act on them without the host. The rules of backend.h apply.

namespace voxlace {

struct FaultKernels : Kernels {
  /// Fills float `values` with NaN if any of `logs` holds a fault.
  virtual void spoil(const Context& ctx, std::span<const FaultLog> logs,
                     const Array& values) const = 0;
  /// Reports to `faults` if any of `logs` holds a fault.
  virtual void merge(const Context& ctx, std::span<const FaultLog> logs, Faults faults) const = 0;

  /// Reports the present `cells` that are below `lowest` or above `highest` on some axis.
  virtual void report_outside(const Context& ctx, const Array& cells, const Cell& lowest,
                              const Cell& highest, Faults faults) const = 0;
  /// Reports an `active_rows` that is not from 0 to `rows`.
  virtual void report_active_rows(const Context& ctx, const Array& active_rows, std::int64_t rows,
                                  Faults faults) const = 0;
  /// Reports a `count`, int64 (1,), that is above `capacity`.
  virtual void report_above(const Context& ctx, const Array& count, std::int64_t capacity,
                            Faults faults) const = 0;
};

}  // namespace voxlace
