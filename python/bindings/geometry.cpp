#include "geometry.h"

#include <nanobind/stl/vector.h>

namespace voxlace::python {
namespace {

std::vector<std::int32_t> to_offsets(nb::handle value, int dims) {
  std::vector<std::int32_t> offsets;
  if (value.is_none()) return offsets;
  const std::optional<nb::tuple> taps = items_of(value);
  if (!taps || taps->empty()) {
    fail<ValueError>("offsets", "needs shape (K, ", dims, ") with K at least 1, but is ",
                     shown(value));
  }
  for (const nb::handle tap : *taps) {
    const std::optional<nb::tuple> steps = items_of(tap);
    if (!steps || std::cmp_not_equal(steps->size(), dims)) {
      fail<ValueError>("offsets", "each tap needs ", dims, " integers, but one is ", shown(tap));
    }
    for (const nb::handle step : *steps)
      offsets.push_back(to_integer<std::int32_t>(step, "offsets"));
  }
  return offsets;
}

std::optional<Bounds> to_bounds(nb::handle value) {
  if (value.is_none()) return std::nullopt;
  const std::optional<nb::tuple> ends = items_of(value);
  if (!ends || ends->size() != 2) {
    fail<ValueError>("bounds", "needs the pair (lower, upper), but is ", shown(value));
  }
  return Bounds{.lower = to_axes((*ends)[0], "bounds"), .upper = to_axes((*ends)[1], "bounds")};
}

KernelSpec to_spec(const nb::tuple& kernel, int dims) {
  return {.size = to_axes(kernel[0], "kernel_size"),
          .stride = to_axes(kernel[1], "stride"),
          .padding = to_axes(kernel[2], "padding"),
          .dilation = to_axes(kernel[3], "dilation"),
          .offsets = to_offsets(kernel[4], dims)};
}

/// With no `dims`, the longest field decides, and plain numbers mean three dimensions.
std::vector<IntTuple> spell_out(const nb::tuple& kernel, nb::handle dims) {
  const KernelSpec given = to_spec(kernel, 0);
  const int longest = std::max(
      {given.size.size(), given.stride.size(), given.padding.size(), given.dilation.size()});
  const int count = !dims.is_none() ? to_integer<int>(dims, "dims") : longest > 1 ? longest : 3;
  if (count < kMinDims || count > kMaxDims) {
    fail<ValueError>("dims", "must be from ", kMinDims, " to ", kMaxDims, ", but is ", count);
  }
  const KernelSpec spec = given.spelled_out(count);
  return {to_tuple(spec.size), to_tuple(spec.stride), to_tuple(spec.padding),
          to_tuple(spec.dilation)};
}

/// The stride of the set on the other side of a kernel from `set`.
IntTuple other_stride(const CoordinateSet& set, const nb::tuple& kernel, bool to_finer) {
  const Axes step = to_spec(kernel, set.dims()).spelled_out(set.dims()).stride;
  return to_tuple(stride_across(set.stride(), step, to_finer, "coordinates"));
}

void bind(nb::module_& module) {
  module.def("spell_out", spell_out, "kernel"_a, "dims"_a.none());
  module.def("stride_across", other_stride, "set"_a, "kernel"_a, "to_finer"_a);
  module.def("kernel_offsets", [](const nb::tuple& kernel, int dims) {
    return kernel_offsets(to_spec(kernel, dims), dims);
  });
}

const Subject subject(bind);

}  // namespace

RelationRequest to_request(const nb::tuple& request, int dims) {
  const int kind = to_choice(request[0], "kind",
                             {"forward", "submanifold", "target", "transposed", "generative"});
  return {.kind = static_cast<RelationKind>(kind),
          .spec = to_spec(nb::cast<nb::tuple>(request[1]), dims),
          .options = {.support = static_cast<Support>(to_choice(request[2], "support", kSupports)),
                      .bounds = to_bounds(request[3]),
                      .capacity = to_optional_int64(request[4], "capacity")}};
}

}  // namespace voxlace::python
