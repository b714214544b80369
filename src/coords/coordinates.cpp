#include "voxlace/coordinates.h"

#include <utility>
#include <vector>

#include "backends/backend.h"
#include "coords/derived_sets.h"
#include "coords/faults.h"

namespace voxlace {

void check_coords(const Checks& check, std::string_view name, const Array& coords) {
  check.array(name, coords);
  if (!is_integer(coords.dtype())) {
    fail<TypeError>(check.where(), name, " must hold integers, not ", coords.dtype(),
                    "; voxelize turns points into cells");
  }
  check.that(coords.rank() == 2 && coords.cols() > kMinDims && coords.cols() <= kMaxWidth, name,
             " must have shape (N, 1 + D), batch index first, with D from ", kMinDims, " to ",
             kMaxDims, ", not ", coords.shape());
  check.row_count("the number of rows", coords.rows());
}

CoordinateSet::CoordinateSet(const Context& ctx, const Array& coords, const SetOptions& options) {
  const Checks check(ctx, "coordinates");
  check_coords(check, "coords", coords);
  check.active_rows(options.active_rows);

  Data set;
  set.stride = check.positive_axes("stride", options.stride, static_cast<int>(coords.cols()) - 1);
  set.coords = ctx.empty(coords.shape(), DType::int32);
  if (options.active_rows.defined()) set.active_rows = ctx.empty({1}, DType::int32);
  const FaultLog log(ctx, check.where(), "row", std::nullopt, set.coords);
  const Backend& backend = backend_of(ctx);
  backend.cells.load(ctx, coords, options.active_rows, log.faults(), set.coords, set.active_rows);
  backend.sets.index(ctx, set, log.faults());
  if (options.wait) {
    log.check(ctx);
  } else {
    raise_or_keep(ctx, log, set.logs);
  }
  data_ = std::make_shared<const Data>(std::move(set));
}

const Array& CoordinateSet::coords() const { return data_->coords; }

const Axes& CoordinateSet::stride() const { return data_->stride; }

bool CoordinateSet::is_padded() const { return data_->active_rows.defined(); }

Array CoordinateSet::active_rows(const Context& ctx) const {
  Checks(ctx, "active_rows").device("the set", device());
  if (is_padded()) return data_->active_rows;
  const Array count = Context().empty({1}, DType::int32);
  *count.data<std::int32_t>() = static_cast<std::int32_t>(rows());
  return to_device(ctx, count);
}

std::int64_t CoordinateSet::count(const Context& ctx) const {
  check(ctx);
  return is_padded() ? to_vector<std::int32_t>(ctx, data_->active_rows)[0] : rows();
}

void CoordinateSet::check(const Context& ctx) const {
  for (const FaultLog& log : data_->logs) log.check(ctx);
  raise_pending(ctx, *this);
}

Array lookup_coords(const Context& ctx, const CoordinateSet& set, const Array& queries,
                    const Array& active_rows) {
  const Checks check(ctx, "lookup_coords");
  check.device("the set", set.device());
  check_coords(check, "queries", queries);
  check.that(queries.cols() == set.coords().cols(), "queries have shape ", queries.shape(),
             ", but the set has ", set.dims(), " spatial axes");
  check.active_rows(active_rows);
  raise_at_next_wait(
      ctx, set, require_active_rows(ctx, active_rows, queries.rows(), check.where(), "query row"));

  // A query that no set could hold is not a fault: it is not found.
  const Array cells = ctx.empty(queries.shape(), DType::int32);
  backend_of(ctx).cells.load(ctx, queries, active_rows, {}, cells, {});
  Array rows = ctx.empty({queries.rows()}, DType::int32);
  backend_of(ctx).sets.lookup(ctx, set.data(), cells, rows);
  return rows;
}

MergedCells merge_duplicates(const Context& ctx, const Array& coords, const SetOptions& options) {
  const Checks check(ctx, "coordinates");
  check_coords(check, "coords", coords);
  check.active_rows(options.active_rows);
  const Backend& backend = backend_of(ctx);
  const FaultLog log(ctx, check.where(), "row",
                     options.wait ? std::nullopt : std::optional(coords.rows()));
  const Array cells = ctx.empty(coords.shape(), DType::int32);
  backend.cells.load(ctx, coords, options.active_rows, log.faults(), cells, {});
  const Array inverse = ctx.empty({coords.rows()}, DType::int32);
  const CoordinateSet::Data distinct = backend.sets.distinct(ctx, cells, log, inverse);

  const Array firsts = ctx.empty(distinct.coords.shape(), DType::int32);
  backend.cells.first_appearances(ctx, cells, inverse, firsts);
  CoordinateSet::Data set =
      CoordinateSet(ctx, firsts, {options.stride, distinct.active_rows, options.wait}).data();
  set.logs.clear();
  backend.sets.lookup(ctx, set, cells, inverse);
  return {finish_set(ctx, std::move(set), log, {}), inverse};
}

}  // namespace voxlace
