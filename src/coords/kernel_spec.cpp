#include "voxlace/kernel_spec.h"

#include <algorithm>
#include <cstdlib>

#include "core/checks.h"
#include "voxlace/size_limits.h"

namespace voxlace {
namespace {

std::int32_t first_tap(std::int32_t size) { return size % 2 == 1 ? -(size / 2) : 0; }

void check_reach(const Checks& check, std::string_view name, std::int64_t cells) {
  check.that(std::abs(cells) <= kMaxReach, name, " reaches ", cells, " cells, beyond the limit of ",
             kMaxReach, " (kMaxReach)");
}

void check_taps(const Checks& check, std::int64_t taps) {
  check.that(taps <= kMaxTaps, "the kernel is above the limit of ", kMaxTaps, " taps (kMaxTaps)");
}

/// Explicit taps are named by their list alone, so that equal lists make equal specs.
void settle_offsets(const Checks& check, KernelSpec& spec, int dims) {
  check.that(std::ssize(spec.offsets) % dims == 0, "offsets must have shape (K, ", dims,
             "), but hold ", spec.offsets.size(), " values");
  check.that(spec.dilation.all_equal(1), "offsets take no dilation; multiply them instead");
  check_taps(check, std::ssize(spec.offsets) / dims);
  for (const std::int32_t offset : spec.offsets) check_reach(check, "an offset", offset);
  spec.size = spec.dilation;

  std::vector<Axes> taps;
  for (auto tap = spec.offsets.begin(); tap != spec.offsets.end(); tap += dims)
    taps.emplace_back(tap, tap + dims);
  std::ranges::sort(taps);
  if (const auto repeat = std::ranges::adjacent_find(taps); repeat != taps.end()) {
    fail<ValueError>(check.where(), "offsets hold ", *repeat, " twice");
  }
}

}  // namespace

KernelSpec KernelSpec::spelled_out(int dims, std::string_view where) const {
  const Checks check(Device::cpu(), where);
  check.that(dims >= kMinDims && dims <= kMaxDims, "a kernel has ", kMinDims, " to ", kMaxDims,
             " axes, not ", dims);
  KernelSpec full{check.positive_axes("kernel_size", size, dims),
                  check.positive_axes("stride", stride, dims),
                  padding.spelled_out(dims, where, "padding"),
                  check.positive_axes("dilation", dilation, dims), offsets};
  if (!offsets.empty()) settle_offsets(check, full, dims);
  std::int64_t taps = 1;
  for (int axis = 0; axis < dims; ++axis) {
    check_taps(check, taps *= full.size[axis]);
    check_reach(check, "stride", full.stride[axis]);
    check_reach(check, "padding", full.padding[axis]);
    const std::int64_t last_tap = first_tap(full.size[axis]) + full.size[axis] - 1;
    check_reach(check, "the dilated kernel", last_tap * full.dilation[axis]);
  }
  return full;
}

std::vector<std::int32_t> kernel_offsets(const KernelSpec& spec, int dims) {
  const KernelSpec full = spec.spelled_out(dims, "kernel_offsets");
  if (!full.offsets.empty()) return full.offsets;
  std::int32_t taps = 1;
  for (const std::int32_t size : full.size) taps *= size;
  std::vector<std::int32_t> offsets;
  for (std::int32_t tap = 0; tap < taps; ++tap) {
    std::int32_t period = taps;
    for (int axis = 0; axis < dims; ++axis) {
      const std::int32_t size = full.size[axis];
      period /= size;
      offsets.push_back((first_tap(size) + tap / period % size) * full.dilation[axis]);
    }
  }
  return offsets;
}

Axes stride_across(const Axes& stride, const Axes& step, bool to_finer, std::string_view where) {
  Axes across;
  for (int axis = 0; axis < stride.size(); ++axis) {
    const std::int64_t own = stride[axis];
    if (to_finer && own % step[axis] != 0)
      fail<ValueError>(where, "the kernel's stride ", step, " must divide the input's stride ",
                       stride);
    const std::int64_t other = to_finer ? own / step[axis] : own * step[axis];
    if (other > INT32_MAX)
      fail<ValueError>(where, "stride ", stride, " times ", step, " does not fit int32");
    across.push_back(static_cast<std::int32_t>(other));
  }
  return across;
}

}  // namespace voxlace
