#include <mutex>

#include "backends/cuda/for_each.cuh"
#include "backends/cuda/kernels.h"
#include "backends/cuda/layout.cuh"
#include "backends/edge_parts.h"

namespace voxlace::cuda {
namespace {

struct Layout final : EdgeLayout {
  /// The direction that the relation was built in.
  bool fine_to_coarse = true;

  mutable std::mutex mutex;
  mutable Stored<Tiles> built;
  mutable Stored<Tiles> reversed;
  mutable Stored<Pairs> pairs;

  std::size_t bytes() const override {
    const std::scoped_lock lock(mutex);
    return built.memory.bytes() + reversed.memory.bytes() + pairs.memory.bytes();
  }

  /// The caller holds the mutex.
  const Tiles& tiles(const Context& ctx, const KernelRelation::Data& relation,
                     bool is_reversed) const {
    Stored<Tiles>& kept = is_reversed ? reversed : built;
    if (!kept.memory.defined()) kept = build_tiles(ctx, relation, fine_to_coarse != is_reversed);
    return kept.view;
  }
};

const Layout& layout_of(const KernelRelation& relation) {
  return static_cast<const Layout&>(*relation.data().layout);
}

struct ScatterNeighbors {
  Tiles tiles;
  std::int32_t* table;

  __device__ void operator()(std::int64_t position) const {
    const std::int64_t row = tiles.rows[position];
    for (int tap = 0; row >= 0 && tap < tiles.taps; ++tap) {
      if (!tiles.has_tap(tap, static_cast<int>(position))) continue;
      table[row * tiles.taps + tiles.kernel_tap(tap)] =
          *tiles.neighbors_at(tap, static_cast<int>(position));
    }
  }
};

struct Relations final : RelationKernels {
  std::unique_ptr<EdgeLayout> build(const Context& ctx, const KernelRelation::Data& relation,
                                    bool fine_to_coarse) const override {
    auto layout = std::make_unique<Layout>();
    layout->fine_to_coarse = fine_to_coarse;
    layout->built = build_tiles(ctx, relation, fine_to_coarse);
    return layout;
  }

  void scatter_neighbors(const Context& ctx, const KernelRelation& relation,
                         const Array& neighbors) const override {
    const Tiles tiles = tiles_of(ctx, relation);
    for_each(ctx, tiles.positions, ScatterNeighbors{tiles, neighbors.data<std::int32_t>()});
  }
};

struct Parts final : EdgePartKernels {
  std::int64_t words(const KernelRelation::Data& relation, EdgePart part) const override {
    if (part == EdgePart::pairs) return pair_words(relation.coarse.rows(), relation.taps);
    if (part == EdgePart::fine_to_coarse) return tile_words(relation.coarse.rows(), relation.taps);
    return relation.is_symmetric ? 0 : tile_words(relation.fine.rows(), relation.taps);
  }

  void write(const Context& ctx, const KernelRelation::Data& relation, const EdgeParts& parts,
             EdgePart part, const Array& out) const override {
    if (words(relation, part) == 0) return;
    if (part == EdgePart::pairs) {
      build_pairs(ctx, relation, viewed(relation, parts)->tiles(ctx, relation, false), true, out);
    } else {
      build_tiles(ctx, relation, part == EdgePart::fine_to_coarse, out);
    }
  }

  void view(KernelRelation::Data& relation, const EdgeParts& parts) const override {
    relation.layout = viewed(relation, parts);
  }

  /// A part that is left out is built if a kernel asks for it.
  static std::unique_ptr<Layout> viewed(const KernelRelation::Data& relation,
                                        const EdgeParts& parts) {
    auto layout = std::make_unique<Layout>();
    if (const Array& memory = parts[EdgePart::fine_to_coarse]; memory.defined())
      layout->built = view_tiles(memory, relation.coarse.rows(), relation.taps);
    if (const Array& memory = parts[EdgePart::coarse_to_fine]; memory.size() > 0)
      layout->reversed = view_tiles(memory, relation.fine.rows(), relation.taps);
    if (const Array& memory = parts[EdgePart::pairs]; memory.defined())
      layout->pairs = view_pairs(memory, relation.coarse.rows(), relation.taps);
    return layout;
  }
};

}  // namespace

Tiles tiles_of(const Context& ctx, const KernelRelation& relation) {
  const Layout& layout = layout_of(relation);
  const bool is_reversed = relation.fine_to_coarse() != layout.fine_to_coarse;
  const bool is_mirrored = is_reversed && relation.data().is_symmetric;
  const std::scoped_lock lock(layout.mutex);
  Tiles tiles = layout.tiles(ctx, relation.data(), is_reversed && !is_mirrored);
  tiles.is_mirrored = is_mirrored;
  return tiles;
}

Pairs pairs_of(const Context& ctx, const KernelRelation& relation) {
  const Layout& layout = layout_of(relation);
  const std::scoped_lock lock(layout.mutex);
  if (!layout.pairs.memory.defined()) {
    const Tiles& tiles = layout.tiles(ctx, relation.data(), false);
    layout.pairs = build_pairs(ctx, relation.data(), tiles, layout.fine_to_coarse);
  }
  return layout.pairs.view;
}

const EdgePartKernels& edge_part_kernels() {
  static const Parts kernels;
  return kernels;
}

const RelationKernels& relation_kernels() {
  static const Relations kernels;
  return kernels;
}

}  // namespace voxlace::cuda
