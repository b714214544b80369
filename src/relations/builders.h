#pragma once

#include "voxlace/relation.h"

// The parts that the cached and the uncached builders share.

namespace voxlace {

/// The edges between two sets of one dimension, for a spelled-out `spec`.
[[nodiscard]] KernelRelation relate(const Context& ctx, const CoordinateSet& fine,
                                    const CoordinateSet& coarse, const KernelSpec& spec,
                                    bool fine_to_coarse);

/// All of such a relation but its layout.
[[nodiscard]] KernelRelation::Data without_edges(const CoordinateSet& fine,
                                                 const CoordinateSet& coarse,
                                                 const KernelSpec& spec);

// Each returns `spec` if it suits that kind of relation; the first two spell it out.

[[nodiscard]] KernelSpec submanifold_spec(const KernelSpec& spec, int dims);
[[nodiscard]] KernelSpec target_spec(const KernelSpec& spec, const CoordinateSet& input,
                                     const CoordinateSet& target);
[[nodiscard]] KernelSpec generative_spec(const KernelSpec& spec);

}  // namespace voxlace
