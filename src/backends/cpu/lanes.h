// Read once for each instruction set, after <hwy/highway.h>; hence Highway's kind of guard.
#if defined(VOXLACE_LANES_H) == defined(HWY_TARGET_TOGGLE)
#ifdef VOXLACE_LANES_H
#undef VOXLACE_LANES_H
#else
#define VOXLACE_LANES_H
#endif

#include <hwy/highway.h>

#include <cstdint>

#include "backends/cpu/narrow_floats.h"
#include "voxlace/half.h"

// Vectors of float32, from and to rows of float32 or of a half type.

HWY_BEFORE_NAMESPACE();
namespace voxlace::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Where the processor cannot convert float16, Highway truncates and loses infinity and NaN.
constexpr bool kConvertsFloat16 =
    HWY_ARCH_X86 ? HWY_TARGET <= HWY_AVX2 : HWY_ARCH_ARM_A64 && HWY_TARGET < HWY_EMU128;

template <class Tag>
constexpr std::int64_t kLanesOf = hn::MaxLanes(Tag());

template <class Tag>
HWY_INLINE hn::Vec<Tag> load(Tag tag, const float* values) {
  return hn::LoadU(tag, values);
}

template <class Tag>
HWY_INLINE hn::Vec<Tag> load(Tag tag, const BFloat16* values) {
  const auto bits = hn::LoadU(hn::Rebind<std::uint16_t, Tag>(), &values->bits);
  return hn::BitCast(tag, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<Tag>(), bits)));
}

template <class Tag>
HWY_INLINE hn::Vec<Tag> load(Tag tag, const Float16* values) {
  if constexpr (kConvertsFloat16) {
    const auto bits = hn::LoadU(hn::Rebind<std::uint16_t, Tag>(), &values->bits);
    return hn::PromoteTo(tag, hn::BitCast(hn::Rebind<hwy::float16_t, Tag>(), bits));
  } else {
    float lanes[kLanesOf<Tag>];
    for (std::int64_t i = 0; i < kLanesOf<Tag>; ++i) lanes[i] = values[i];
    return hn::LoadU(tag, lanes);
  }
}

template <class Tag>
HWY_INLINE void store(hn::Vec<Tag> vector, Tag tag, float* out) {
  hn::StoreU(vector, tag, out);
}

/// Rounds as `BFloat16` does. Highway's conversion truncates.
template <class Tag>
HWY_INLINE void store(hn::Vec<Tag> vector, Tag /*tag*/, BFloat16* out) {
  const hn::RebindToUnsigned<Tag> words;
  const hn::Rebind<std::uint16_t, Tag> halves;
  const auto all = hn::BitCast(words, vector);
  const auto odd = hn::And(hn::ShiftRight<16>(all), hn::Set(words, 1));
  const auto nearest = hn::IfThenElse(hn::RebindMask(words, hn::IsNaN(vector)),
                                      hn::Or(all, hn::Set(words, 0x400000)),
                                      hn::Add(hn::Add(all, hn::Set(words, 0x7fff)), odd));
  const auto upper = hn::BitCast(hn::RebindToSigned<Tag>(), hn::ShiftRight<16>(nearest));
  hn::StoreU(hn::DemoteTo(halves, upper), halves, &out->bits);
}

template <class Tag>
HWY_INLINE void store(hn::Vec<Tag> vector, Tag tag, Float16* out) {
  if constexpr (kConvertsFloat16) {
    const hn::Rebind<std::uint16_t, Tag> halves;
    const auto nearest = hn::DemoteTo(hn::Rebind<hwy::float16_t, Tag>(), vector);
    hn::StoreU(hn::BitCast(halves, nearest), halves, &out->bits);
  } else {
    float lanes[kLanesOf<Tag>];
    hn::StoreU(vector, tag, lanes);
    for (std::int64_t i = 0; i < kLanesOf<Tag>; ++i) out[i] = Float16(lanes[i]);
  }
}

/// Calls `visit(tag)` with the widest vector that a row of `channels` fills.
template <class Visitor>
HWY_INLINE void with_widest_vector(std::int64_t channels, const Visitor& visit) {
  using Full = hn::ScalableTag<float>;
  if constexpr (kLanesOf<Full> > kFewestChannels) {
    if (channels < kLanesOf<Full>) return visit(hn::CappedTag<float, kFewestChannels>());
  }
  visit(Full());
}

/// Covers a row with calls of `step(column)`. The last vector ends where the row does, and so may
/// overlap the one before.
template <class Tag, class Step>
HWY_INLINE void for_each_vector(Tag /*tag*/, std::int64_t channels, const Step& step) {
  const std::int64_t last = channels - kLanesOf<Tag>;
  for (std::int64_t col = 0; col < last; col += kLanesOf<Tag>) step(col);
  step(last);
}

}  // namespace voxlace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
