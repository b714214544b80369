#pragma once

#include "backends/cuda/for_each.cuh"
#include "backends/cuda/sparse/products.cuh"

namespace voxlace::cuda {

struct FindCuts {
  PlannedRows pattern;

  __device__ void operator()(std::int64_t cut) const {
    if (cut > pattern.tiles) {
      const std::int64_t segment = cut - pattern.tiles - 1;
      const int row =
          pattern.row_of(static_cast<int>(segment * pattern.segment_size), 0, pattern.rows);
      const bool is_long = row < pattern.rows &&
                           pattern.indptr[row + 1] - pattern.indptr[row] > pattern.segment_size;
      pattern.segment_rows[segment] = is_long ? row : -1;
      return;
    }
    pattern.tile_rows[cut] = portable::partition_point(0, pattern.rows, [&](int row) {
      const std::int64_t end_mark = std::int64_t{pattern.indptr[row + 1]} + row;
      return end_mark < cut * PlannedRows::kTileItems;
    });
  }
};

inline Array plan_rows(const Context& ctx, CompressedRows pattern) {
  const PlannedRows sizes(pattern);
  pattern.plan = ctx.empty({std::int64_t{sizes.tiles} + sizes.segments + 1}, DType::int32);
  for_each(ctx, pattern.plan.size(), FindCuts{PlannedRows(pattern)});
  return pattern.plan;
}

}  // namespace voxlace::cuda
