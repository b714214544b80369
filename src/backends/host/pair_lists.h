#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "backends/backend.h"

namespace voxlace::host {

/// One tap's edges. Each end is a position in its set's sorted order, not a row. A tap is a
/// translation, so both lists ascend: one layout serves a relation and its transpose, and any run
/// of output positions reads a compact region of the input, whatever the caller's row order.
struct TapPairs {
  std::span<const std::int32_t> in;
  std::span<const std::int32_t> out;

  [[nodiscard]] TapPairs reversed() const { return {out, in}; }

  [[nodiscard]] TapPairs slice(std::size_t first, std::size_t count = std::dynamic_extent) const {
    return {in.subspan(first, count), out.subspan(first, count)};
  }

  /// The pairs whose output is at `position` or later.
  [[nodiscard]] TapPairs from_output(std::int64_t position) const {
    return slice(std::ranges::lower_bound(out, position) - out.begin());
  }
};

struct PairLists final : EdgeLayout {
  /// From fine to coarse; views of `storage`.
  std::vector<TapPairs> taps;
  Array storage;

  [[nodiscard]] std::size_t bytes() const override { return storage.bytes(); }
};

/// A relation on the host, in its own direction.
struct Edges {
  /// The row at each sorted position.
  const std::int32_t* in_rows;
  const std::int32_t* out_rows;
  /// Output positions from here on are padding.
  std::int64_t out_present;
  std::vector<TapPairs> taps;

  explicit Edges(const KernelRelation& relation)
      : in_rows(relation.input().data().index.data<std::int32_t>()),
        out_rows(relation.output().data().index.data<std::int32_t>()),
        out_present(relation.output().data().present),
        taps(static_cast<const PairLists&>(*relation.data().layout).taps) {
    if (relation.fine_to_coarse()) return;
    for (TapPairs& pairs : taps) pairs = pairs.reversed();
  }

  /// Calls `visit(input row, output row, tap)`, tap by tap.
  template <class Visitor>
  void for_each(const Visitor& visit) const {
    std::int64_t tap = 0;
    for (const TapPairs& pairs : taps) {
      for (std::size_t i = 0; i < pairs.in.size(); ++i) {
        visit(std::int64_t{in_rows[pairs.in[i]]}, std::int64_t{out_rows[pairs.out[i]]}, tap);
      }
      ++tap;
    }
  }
};

/// What the relation kernels of both host back ends share.
struct PairListKernels : RelationKernels {
  void scatter_neighbors(const Context& /*ctx*/, const KernelRelation& relation,
                         const Array& neighbors) const final {
    auto* table = neighbors.data<std::int32_t>();
    Edges(relation).for_each([&](std::int64_t in, std::int64_t out, std::int64_t tap) {
      table[out * neighbors.cols() + tap] = static_cast<std::int32_t>(in);
    });
  }
};

}  // namespace voxlace::host
