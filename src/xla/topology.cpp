#include <algorithm>
#include <utility>

#include "backends/host/pair_lists.h"
#include "coords/derived_sets.h"
#include "relations/builders.h"
#include "xla/call.h"

// Sets, relations and row maps as views of a call's operands. A set travels as its cells alone,
// which mean the same on every device; the calls that search it build its index anew.

namespace voxlace::xla {

const EdgePartKernels& edge_part_kernels(Device device) {
  return device.is_cuda() ? cuda::edge_part_kernels() : host::edge_part_kernels();
}

std::int64_t words_on_any_device(const KernelRelation::Data& relation, EdgePart part) {
  return std::max(host::edge_part_kernels().words(relation, part),
                  cuda_is_available() ? cuda::edge_part_kernels().words(relation, part) : 0);
}

CoordinateSet Call::cells() {
  const Checks check(ctx, name_);
  CoordinateSet::Data set{.coords = array(), .stride = axes("stride")};
  check_coords(check, "coords", set.coords);
  check.dtype("coords", set.coords, DType::int32);
  set.stride = check.positive_axes("stride", set.stride, static_cast<int>(set.coords.cols()) - 1);
  // A rehearsal's operands are zeros: the order of a set with no row present.
  if (is_rehearsal_)
    set.index = Array::borrow(set.coords.data<std::int32_t>(), {set.coords.rows()});
  return CoordinateSet(std::make_shared<const CoordinateSet::Data>(std::move(set)));
}

CoordinateSet Call::set() {
  CoordinateSet::Data data = cells().data();
  if (!is_rehearsal_) backend_of(ctx).sets.index(ctx, data, {});
  return CoordinateSet(std::make_shared<const CoordinateSet::Data>(std::move(data)));
}

KernelSpec Call::kernel() {
  return {.size = axes("kernel_size"),
          .stride = axes("stride"),
          .padding = axes("padding"),
          .dilation = axes("dilation"),
          .offsets = list<std::vector<std::int32_t>>([&] { return narrow_integer("offsets"); })};
}

KernelRelation::Data Call::unbuilt_relation() {
  const CoordinateSet fine = cells();
  const CoordinateSet coarse = skip_absent() ? fine : cells();
  return without_edges(fine, coarse, target_spec(kernel(), fine, coarse));
}

EdgeParts Call::edge_parts(const KernelRelation::Data& relation) {
  const Checks check(ctx, name_);
  EdgeParts parts{{array(), array(), array()}};
  for (const auto part : {EdgePart::fine_to_coarse, EdgePart::coarse_to_fine, EdgePart::pairs}) {
    if (!parts[part].defined()) continue;
    check.dtype("the relation's edges", parts[part], DType::int32);
    check.shape("the relation's edges", parts[part], {words_on_any_device(relation, part)});
  }
  return parts;
}

KernelRelation Call::relation() {
  KernelRelation::Data data = unbuilt_relation();
  const EdgeParts parts = edge_parts(data);
  if (is_rehearsal_) {
    auto no_edges = std::make_unique<host::PairLists>();
    no_edges->taps.resize(static_cast<std::size_t>(data.taps));
    data.layout = std::move(no_edges);
  } else {
    edge_part_kernels(ctx.device()).view(data, parts);
  }
  return {std::make_shared<const KernelRelation::Data>(std::move(data)), flag("direction")};
}

RowMap Call::row_map() { return {array(), integer("source_rows"), array()}; }

Points Call::points() { return {array(), array(), array()}; }

VoxelGrid Call::grid() { return {real_axes("voxel_size"), real_axes("origin")}; }

}  // namespace voxlace::xla
