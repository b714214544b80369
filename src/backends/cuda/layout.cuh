#pragma once

#include "backends/cuda/tiles.cuh"

namespace voxlace::cuda {

/// A kernel's view of a relation, and the memory behind it.
template <class View>
struct Stored {
  View view{};
  Array memory{};
};

// Each is laid out in int32 `memory` of at least so many words, which follow from the `rows` that
// the tiles output. A builder that is given no memory allocates it.

[[nodiscard]] std::int64_t tile_words(std::int64_t rows, int taps);
[[nodiscard]] Stored<Tiles> view_tiles(const Array& memory, std::int64_t rows, int taps);
Stored<Tiles> build_tiles(const Context& ctx, const KernelRelation::Data& relation,
                          bool fine_to_coarse, Array memory = {});

[[nodiscard]] std::int64_t pair_words(std::int64_t rows, int taps);
[[nodiscard]] Stored<Pairs> view_pairs(const Array& memory, std::int64_t rows, int taps);
/// From the tiles of the given direction.
Stored<Pairs> build_pairs(const Context& ctx, const KernelRelation::Data& relation,
                          const Tiles& tiles, bool fine_to_coarse, Array memory = {});

}  // namespace voxlace::cuda
