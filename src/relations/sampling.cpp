#include "voxlace/sampling.h"

#include <string>

#include "backends/neighbors.h"
#include "coords/derived_sets.h"

namespace voxlace {

Array farthest_points(const Context& ctx, const Points& points, std::int64_t count,
                      std::int64_t batch_size) {
  const Checks check(ctx, "farthest_points");
  check_points(check, "points", points);
  check.row_count("the number of coordinates", points.positions.size());
  check.row_count("count", count);
  check.row_count("batch_size", batch_size);
  check.row_count("batch_size times count", batch_size * count);
  check.that(batch_size > 0 || points.positions.rows() == 0,
             "batch_size is 0, but there are points");

  const FaultLog log = FaultLog::stating(
      ctx, check.where(),
      "batch indices must be from 0 to before batch_size, " + std::to_string(batch_size) +
          (points.active_rows.defined() ? ", and active_rows at most the number of points" : ""));
  Array rows = ctx.result({batch_size, count}, DType::int32);
  backend_of(ctx).device.fill_bytes(ctx, rows, 0xff);
  if (batch_size > 0) backend_of(ctx).neighbors.sample_farthest(ctx, points, log.faults(), rows);
  if (points.batch_indices.defined() || points.active_rows.defined()) log.check(ctx);
  return rows;
}

}  // namespace voxlace
