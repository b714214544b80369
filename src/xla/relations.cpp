#include "backends/neighbors.h"
#include "voxlace/dense.h"
#include "xla/call.h"

// The calls that find edges and row maps.

namespace voxlace::xla {
namespace {

void write_edge_part(Call& call) {
  const KernelRelation::Data relation = call.unbuilt_relation();
  const EdgeParts parts = call.edge_parts(relation);
  const auto part = call.choice<EdgePart>("part", {"fine_to_coarse", "coarse_to_fine", "pairs"});
  const Array& out = call.only_result();
  if (out.dtype() != DType::int32 || out.size() != words_on_any_device(relation, part))
    fail<ValueError>("edge_part", "the result's size is not this machine's; compile the call here");
  edge_part_kernels(call.ctx.device()).write(call.ctx, relation, parts, part, out);
}

/// Row offsets, the three arrays of edges, distances, the edges found as two halves of an int64,
/// and the log of each side.
void give(const Call& call, const NeighborRelation& relation) {
  const NeighborRelation::Data& data = relation.data();
  std::vector<Array> arrays{
      data.row_offsets,       data.edges.query_rows,
      data.edges.source_rows, data.edges.neighbor_ids,
      data.distances,         Array(data.found.address(), DType::int32, {2}, call.ctx.device())};
  for (const FaultLog& log : data.logs) arrays.push_back(words_of(call.ctx, log));
  call.give(arrays);
}

void call_knn(Call& call) {
  const Points source = call.points();
  const Points query = call.points();
  give(call,
       build_knn_relation(call.ctx, source, query, {call.integer("k"), call.integer("capacity")}));
}

void call_radius(Call& call) {
  const Points source = call.points();
  const Points query = call.points();
  give(call, build_radius_relation(call.ctx, source, query,
                                   {call.real("radius"), call.optional_integer("max_neighbors"),
                                    call.integer("capacity")}));
}

void call_lookup(Call& call) {
  const CoordinateSet set = call.set();
  const Array queries = call.array();
  call.give({lookup_coords(call.ctx, set, queries, call.array())});
}

void call_point_voxel_map(Call& call) {
  const Points points = call.points();
  const VoxelGrid grid = call.grid();
  const CoordinateSet set = call.set();
  const auto how = call.choice<Interpolation>("interpolation", kInterpolations);
  const auto stride = call.skip_absent() ? std::nullopt : std::optional(call.axes("stride"));
  const RowMap map = point_voxel_map(call.ctx, points, set, grid, how, stride);
  call.give({map.index, map.weights});
}

void call_voxel_fractions(Call& call) {
  const Points points = call.points();
  call.give({voxel_fractions(call.ctx, points, call.grid())});
}

void call_dense_map(Call& call) {
  const CoordinateSet set = call.cells();
  const DenseGrid grid{call.integer("batch_size"), call.axes("origin"), call.axes("shape")};
  call.give({dense_map(call.ctx, set, grid).index});
}

constexpr Entry kCalls[] = {
    {"edge_part", write_edge_part},
    {"knn_relation", call_knn},
    {"radius_relation", call_radius},
    {"lookup_coords", call_lookup},
    {"point_voxel_map", call_point_voxel_map},
    {"voxel_fractions", call_voxel_fractions},
    {"dense_map", call_dense_map},
};

}  // namespace

std::span<const Entry> relation_calls() { return kCalls; }

}  // namespace voxlace::xla
