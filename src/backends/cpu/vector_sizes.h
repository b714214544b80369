// Read once for each instruction set, after <hwy/highway.h>; hence Highway's kind of guard.
#if defined(VOXLACE_VECTOR_SIZES_H) == defined(HWY_TARGET_TOGGLE)
#ifdef VOXLACE_VECTOR_SIZES_H
#undef VOXLACE_VECTOR_SIZES_H
#else
#define VOXLACE_VECTOR_SIZES_H
#endif

#include <hwy/highway.h>

#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace voxlace::cpu::HWY_NAMESPACE {

/// Values in a vector.
template <class Real>
constexpr std::int64_t kLanes =
    hwy::HWY_NAMESPACE::MaxLanes(hwy::HWY_NAMESPACE::ScalableTag<Real>());

/// Values in a cache line.
template <class Real>
constexpr std::int64_t kLine = 64 / sizeof(Real);

/// Vectors across a convolution's register tile, and so across a panel of weights: as many as leave
/// room for one row of weights and a broadcast value.
constexpr int kTileVectors = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3 ? 2 : 4;

}  // namespace voxlace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
