#include "voxlace/sets.h"

#include "coords/derived_sets.h"
#include "coords/lineage.h"
#include "voxlace/join.h"
#include "voxlace/selection.h"
#include "xla/call.h"

// The calls that make sets. Each gives the coords, the count of real rows if the set is padded, and
// the words of the new fault log, followed by whatever else it has.

namespace voxlace::xla {
namespace {

void give(const Call& call, const CoordinateSet& set, const std::vector<Array>& others = {}) {
  std::vector<Array> arrays{set.coords(), set.data().active_rows,
                            words_of(call.ctx, set.data().logs.back())};
  arrays.insert(arrays.end(), others.begin(), others.end());
  call.give(arrays);
}

/// Coords and active rows.
CellList cell_list(Call& call) { return {call.array(), call.array()}; }

SetOptions set_options(Call& call) {
  return {.stride = call.axes("stride"), .active_rows = call.array(), .wait = false};
}

void call_make_set(Call& call) {
  const Array coords = call.array();
  give(call, CoordinateSet(call.ctx, coords, set_options(call)));
}

void call_merge_duplicates(Call& call) {
  const Array coords = call.array();
  const MergedCells merged = merge_duplicates(call.ctx, coords, set_options(call));
  give(call, merged.set, {merged.inverse});
}

/// The output set of a relation that has a new one.
template <auto Derive>
void call_derive(Call& call) {
  const CoordinateSet input = call.cells();
  const KernelSpec spec = call.kernel().spelled_out(input.dims());
  OutputOptions options{.support = call.choice<Support>("support", kSupports)};
  if (!call.skip_absent()) options.bounds = {call.axes("bounds"), call.axes("bounds")};
  options.capacity = call.integer("capacity");
  give(call, Derive(call.ctx, input, spec, options));
}

void call_quantize_points(Call& call) {
  const Points points = call.points();
  const VoxelGrid grid = call.grid();
  const MergedCells voxels =
      quantize_points(call.ctx, points, grid,
                      {.stride = call.axes("stride"), .capacity = call.integer("capacity")});
  give(call, voxels.set, {voxels.inverse});
}

/// The cells of any or all of a list of cell lists.
template <auto Join>
void call_join(Call& call) {
  const std::string_view where = call.next_word("the operator's name");
  const auto lists = call.list<std::vector<CellList>>([&] { return cell_list(call); });
  give(call, Join(call.ctx, Checks(call.ctx, where), lists, call.integer("capacity")));
}

/// Also gives each operand's row for each of the result's.
void call_join_sets(Call& call) {
  const std::string_view where = call.next_word("the operator's name");
  const auto join = call.choice<Join>("join", kJoins);
  const auto sets = call.list<std::vector<CoordinateSet>>([&] { return call.set(); });
  if (sets.size() < 2 || (join != Join::inner && join != Join::outer))
    fail<ValueError>(where, "needs several sets, and a join that makes a new one");
  const JoinedSets joined = join_sets(call.ctx, sets, join, call.integer("capacity"), where);
  std::vector<Array> rows;
  rows.reserve(joined.maps.size());
  for (const std::optional<RowMap>& map : joined.maps) rows.push_back(map ? map->index : Array());
  give(call, joined.set, rows);
}

void call_downsample(Call& call) {
  const CellList cells = cell_list(call);
  const Axes stride = call.axes("stride");
  give(call, downsample_coords(call.ctx, cells, stride, call.integer("capacity")));
}

void call_occupancy_downsample(Call& call) {
  const CellList cells = cell_list(call);
  const Occupancy level = occupancy_downsample(call.ctx, cells, call.integer("capacity"));
  give(call, level.parents, {level.occupancy});
}

void call_occupancy_expand(Call& call) {
  const CoordinateSet parents = call.set();
  const Array occupancy = call.array();
  const auto level = occupancy_expand(call.ctx, parents, occupancy, call.integer("capacity"));
  give(call, level.children, {level.parent_rows, level.child_indices});
}

template <auto Select>
void call_select(Call& call) {
  const CoordinateSet set = call.cells();
  const Array rows = call.array();
  const Selection kept = Select(call.ctx, set, rows, call.integer("capacity"));
  give(call, kept.set, {kept.map.index});
}

void call_select_box(Call& call) {
  const CoordinateSet set = call.cells();
  const Axes lowest = call.axes("min_coord");
  const Axes highest = call.axes("max_coord");
  const Selection kept = select_box(call.ctx, set, lowest, highest, call.integer("capacity"));
  give(call, kept.set, {kept.map.index});
}

/// Gives the order alone, and waits to report a bad row.
void call_morton_order(Call& call) { call.give({morton_order(call.ctx, cell_list(call))}); }

// These two are for rehearsals.

void call_check_features(Call& call) {
  const CoordinateSet set = call.cells();
  check_features(set, call.array());
}

void call_check_collation(Call& call) {
  const auto coords = call.list<std::vector<Array>>([&] { return call.array(); });
  const auto feats = call.list<std::vector<Array>>([&] { return call.array(); });
  static_cast<void>(collate_coords(call.ctx, coords, feats));
}

constexpr Entry kCalls[] = {
    {"make_set", call_make_set},
    {"merge_duplicates", call_merge_duplicates},
    {"coarser_set", call_derive<coarser_set>},
    {"finer_set", call_derive<finer_set>},
    {"quantize_points", call_quantize_points},
    {"union", call_join<union_of>},
    {"intersection", call_join<intersection_of>},
    {"join_sets", call_join_sets},
    {"downsample_coords", call_downsample},
    {"occupancy_downsample", call_occupancy_downsample},
    {"occupancy_expand", call_occupancy_expand},
    {"select_rows", call_select<select_rows>},
    {"select_mask", call_select<select_mask>},
    {"select_box", call_select_box},
    {"morton_order", call_morton_order},
    {"check_features", call_check_features},
    {"check_collation", call_check_collation},
};

}  // namespace

std::span<const Entry> set_calls() { return kCalls; }

}  // namespace voxlace::xla
