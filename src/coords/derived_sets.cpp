#include "coords/derived_sets.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "backends/backend.h"
#include "coords/faults.h"

namespace voxlace {
namespace {

/// A way to the other side: through each tap, within bounds.
struct Search {
  KernelSpec spec;
  std::vector<std::int32_t> offsets;
  std::optional<Bounds> bounds;
};

/// Of `stride` taps in a row, exactly one takes a fine cell to a coarse site: the parent of the
/// cell less the first of them. So where the taps fill a box, the reached sites are the parents of
/// what this search finds, which for size 3 and stride 2 has 8 taps in place of 27.
std::optional<Search> by_runs_of_taps(const Search& plain) {
  const Axes& stride = plain.spec.stride;
  if (!plain.bounds || stride.all_equal(1)) return std::nullopt;
  const int dims = stride.size();
  const std::int64_t taps = std::ssize(plain.offsets) / dims;
  Search runs{plain.spec, std::vector<std::int32_t>(static_cast<std::size_t>(dims)), plain.bounds};
  std::int64_t box = 1;
  for (int axis = 0; axis < dims; ++axis) {
    std::int64_t first = INT32_MAX;
    std::int64_t last = INT32_MIN;
    for (auto tap = plain.offsets.begin(); tap != plain.offsets.end(); tap += dims) {
      first = std::min<std::int64_t>(first, tap[axis]);
      last = std::max<std::int64_t>(last, tap[axis]);
    }
    const std::int64_t step = stride[axis];
    const std::int64_t lower = plain.bounds->lower[axis] * step;
    const std::int64_t upper = plain.bounds->upper[axis] * step;
    box *= last - first + 1;
    if (box > taps || last - first + 1 < step || !fits_int32(lower) || !fits_int32(upper)) {
      return std::nullopt;
    }
    runs.spec.stride[axis] = 1;
    runs.bounds->lower[axis] = static_cast<std::int32_t>(lower);
    runs.bounds->upper[axis] = static_cast<std::int32_t>(upper);

    std::vector<std::int32_t> grown;
    for (std::int64_t start = first; start <= last; start += step) {
      for (auto tap = runs.offsets.begin(); tap != runs.offsets.end(); tap += dims) {
        tap[axis] = static_cast<std::int32_t>(std::min(start, last - step + 1));
        grown.insert(grown.end(), tap, tap + dims);
      }
    }
    runs.offsets = std::move(grown);
  }
  return runs;
}

/// Every site on the other side that some tap reaches from `source`.
CoordinateSet reached_set(const Context& ctx, const Checks& check, const CoordinateSet& source,
                          bool from_coarse, const KernelSpec& spec, const OutputOptions& options,
                          const Axes& stride) {
  const int dims = source.dims();
  Search plain{spec, kernel_offsets(spec, dims), std::nullopt};
  if (options.bounds) {
    plain.bounds = {options.bounds->lower.spelled_out(dims, check.where(), "bounds"),
                    options.bounds->upper.spelled_out(dims, check.where(), "bounds")};
  }
  const std::optional<Search> runs = from_coarse ? std::nullopt : by_runs_of_taps(plain);
  const Search& search = runs ? *runs : plain;
  const std::int64_t candidates = source.rows() * std::ssize(search.offsets) / dims;
  check.row_count("rows times taps", candidates);

  const FaultLog log(ctx, check.where(), "row", options.capacity);
  const Array cells = ctx.empty({candidates, 1 + dims}, DType::int32);
  const auto& kernels = backend_of(ctx).cells;
  for (const TapGroup& taps : tap_groups(search.spec, search.offsets, from_coarse)) {
    kernels.reached(ctx, source.coords(), taps, search.bounds, log.faults(), cells);
  }
  if (runs) kernels.parents(ctx, cells, spec.stride, cells);
  return distinct_cells(ctx, cells, stride, log, {}, &source);
}

Checks checked(const Context& ctx, std::string_view where, const CoordinateSet& input,
               const OutputOptions& options) {
  const Checks check(ctx, where);
  check.device("the input set", input.device());
  if (options.capacity) check.row_count("capacity", *options.capacity);
  return check;
}

}  // namespace

CoordinateSet distinct_cells(const Context& ctx, const Array& cells, const Axes& stride,
                             const FaultLog& log, const Array& inverse,
                             const CoordinateSet* source) {
  CoordinateSet::Data set = backend_of(ctx).sets.distinct(ctx, cells, log, inverse);
  set.stride = stride;
  return finish_set(ctx, std::move(set), log, {source, source != nullptr ? 1U : 0U});
}

CoordinateSet coarser_set(const Context& ctx, const CoordinateSet& fine, const KernelSpec& spec,
                          const OutputOptions& options) {
  const Checks check = checked(ctx, "kernel_relation", fine, options);
  const Axes stride = stride_across(fine.stride(), spec.stride, false, check.where());
  if (options.support == Support::reached)
    return reached_set(ctx, check, fine, false, spec, options, stride);

  check.that(!options.bounds, "bounds need support=\"reached\"");
  if (spec.stride.all_equal(1)) return fine;
  const Array cells = ctx.empty(fine.coords().shape(), DType::int32);
  backend_of(ctx).cells.parents(ctx, fine.coords(), spec.stride, cells);
  return distinct_cells(ctx, cells, stride, FaultLog(ctx, check.where(), "row", options.capacity),
                        {}, &fine);
}

CoordinateSet finer_set(const Context& ctx, const CoordinateSet& coarse, const KernelSpec& spec,
                        const OutputOptions& options) {
  const Checks check = checked(ctx, "transposed_kernel_relation", coarse, options);
  const Axes stride = stride_across(coarse.stride(), spec.stride, true, check.where());
  return reached_set(ctx, check, coarse, true, spec, options, stride);
}

}  // namespace voxlace
