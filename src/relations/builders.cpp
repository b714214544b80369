#include "relations/builders.h"

#include <algorithm>
#include <utility>

#include "backends/backend.h"
#include "coords/derived_sets.h"
#include "voxlace/size_limits.h"

namespace voxlace {
namespace {

bool is_symmetric(const KernelRelation::Data& relation) {
  if (relation.fine != relation.coarse || !relation.spec.stride.all_equal(1)) return false;
  const auto dims = static_cast<std::size_t>(relation.fine.dims());
  const auto& offsets = relation.offsets;
  for (std::size_t i = 0; i < offsets.size(); ++i) {
    const std::size_t axis = i % dims;
    const std::size_t mirror = offsets.size() - dims - (i - axis) + axis;
    if (offsets[i] + offsets[mirror] != 2 * relation.spec.padding[static_cast<int>(axis)])
      return false;
  }
  return true;
}

}  // namespace

KernelRelation::Data without_edges(const CoordinateSet& fine, const CoordinateSet& coarse,
                                   const KernelSpec& spec) {
  KernelRelation::Data relation{fine, coarse, spec, kernel_offsets(spec, fine.dims())};
  relation.taps = static_cast<int>(relation.offsets.size()) / fine.dims();
  const std::int64_t rows = std::min(fine.rows(), coarse.rows());
  Checks(fine.device(), "kernel_relation")
      .that(rows * relation.taps <= kMaxEdges, rows, " rows times ", relation.taps,
            " taps are above the limit of ", kMaxEdges, " edges (kMaxEdges)");
  relation.is_symmetric = is_symmetric(relation);
  return relation;
}

KernelRelation relate(const Context& ctx, const CoordinateSet& fine, const CoordinateSet& coarse,
                      const KernelSpec& spec, bool fine_to_coarse) {
  const Checks check(ctx, "kernel_relation");
  check.device("the input set", fine.device());
  check.device("the target set", coarse.device());
  KernelRelation::Data relation = without_edges(fine, coarse, spec);
  relation.layout = backend_of(ctx).relations.build(ctx, relation, fine_to_coarse);
  return {std::make_shared<const KernelRelation::Data>(std::move(relation)), fine_to_coarse};
}

KernelSpec submanifold_spec(const KernelSpec& spec, int dims) {
  const Checks check(Device::cpu(), "submanifold_kernel_relation");
  KernelSpec full = spec.spelled_out(dims, check.where());
  check.that(std::ranges::all_of(full.size, [](std::int32_t size) { return size % 2 == 1; }),
             "kernel_size must be odd on every axis, but is ", full.size);
  check.that(full.stride.all_equal(1) && full.padding.all_equal(0),
             "stride must be 1 and padding 0, but they are ", full.stride, " and ", full.padding);
  return full;
}

KernelSpec target_spec(const KernelSpec& spec, const CoordinateSet& input,
                       const CoordinateSet& target) {
  const Checks check(Device::cpu(), "target_kernel_relation");
  check.that(input.dims() == target.dims(), "one set has ", input.dims(),
             " spatial axes, but the other ", target.dims());
  return spec.spelled_out(input.dims(), check.where());
}

KernelSpec generative_spec(const KernelSpec& spec) {
  if (!spec.dilation.all_equal(1)) {
    fail<ValueError>("generative_relation", "dilation must be 1, but is ", spec.dilation,
                     "; a transposed relation takes one");
  }
  return spec;
}

KernelRelation build_kernel_relation(const Context& ctx, const CoordinateSet& input,
                                     const KernelSpec& spec, const OutputOptions& options) {
  const KernelSpec full = spec.spelled_out(input.dims(), "kernel_relation");
  return relate(ctx, input, coarser_set(ctx, input, full, options), full, true);
}

KernelRelation build_submanifold_kernel_relation(const Context& ctx, const CoordinateSet& input,
                                                 const KernelSpec& spec) {
  return relate(ctx, input, input, submanifold_spec(spec, input.dims()), true);
}

KernelRelation build_target_kernel_relation(const Context& ctx, const CoordinateSet& input,
                                            const CoordinateSet& target, const KernelSpec& spec) {
  return relate(ctx, input, target, target_spec(spec, input, target), true);
}

KernelRelation build_transposed_kernel_relation(const Context& ctx, const CoordinateSet& input,
                                                const KernelSpec& spec,
                                                const OutputOptions& options) {
  const KernelSpec full = spec.spelled_out(input.dims(), "transposed_kernel_relation");
  return relate(ctx, finer_set(ctx, input, full, options), input, full, false);
}

KernelRelation build_generative_relation(const Context& ctx, const CoordinateSet& input,
                                         const KernelSpec& spec, const OutputOptions& options) {
  return build_transposed_kernel_relation(ctx, input, generative_spec(spec), options);
}

}  // namespace voxlace
