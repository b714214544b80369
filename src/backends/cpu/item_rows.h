#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>

#include "backends/host/executor.h"

namespace voxlace::cpu {

/// `group_entries` for batch indices. Items mostly come one after another, and then need no sort.
inline portable::Groups rows_by_item(const Context& ctx, const Array& batches, std::int64_t items) {
  const auto item_of = batches.span<std::int32_t>();
  int descents = 0;  // The loop does not stop early, and so compiles to vectors.
  for (std::size_t i = 1; i < item_of.size(); ++i) descents |= item_of[i] < item_of[i - 1] ? 1 : 0;
  if (descents != 0) return host::Executor<false>::group_entries(ctx, batches, items);
  const portable::Groups out{ctx.empty({items + 1}, DType::int32),
                             ctx.empty({batches.size()}, DType::int32)};
  for (std::int64_t item = 0; item <= items; ++item) {
    out.starts.data<std::int32_t>()[item] =
        static_cast<std::int32_t>(std::ranges::lower_bound(item_of, item) - item_of.begin());
  }
  const auto rows = out.entries.span<std::int32_t>();
  std::iota(rows.begin(), rows.end(), 0);
  return out;
}

}  // namespace voxlace::cpu
