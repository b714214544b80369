#pragma once

#include <array>
#include <cstdint>

#include "backends/backend.h"

// A relation's layout in arrays of the caller's, whose sizes follow from the rows and taps alone.
// The parts are written one by one, so that a compiler can drop those that nothing reads.

namespace voxlace {

enum class EdgePart : std::uint8_t {
  fine_to_coarse,  ///< a GPU's tiles
  coarse_to_fine,  ///< those of the other direction, unless the relation is symmetric
  pairs,           ///< a GPU's lists for weight gradients, and all that the host needs
};

/// int32 and flat. One that a call does not read may be left out.
struct EdgeParts {
  std::array<Array, 3> all;

  [[nodiscard]] const Array& operator[](EdgePart part) const {
    return all[static_cast<std::size_t>(part)];
  }
};

/// Relations come here without a layout, and their sets without an index.
struct EdgePartKernels : Kernels {
  [[nodiscard]] virtual std::int64_t words(const KernelRelation::Data& relation,
                                           EdgePart part) const = 0;
  /// Writes `part` to `out`. It may read the parts before it.
  virtual void write(const Context& ctx, const KernelRelation::Data& relation,
                     const EdgeParts& parts, EdgePart part, const Array& out) const = 0;
  /// Readies `relation` for kernels, with no copy.
  virtual void view(KernelRelation::Data& relation, const EdgeParts& parts) const = 0;
};

namespace host {
const EdgePartKernels& edge_part_kernels();
}
namespace cuda {
const EdgePartKernels& edge_part_kernels();
}

}  // namespace voxlace
