#pragma once

// Comes before Highway's headers. Registers are held in arrays of vectors, which rules out the
// instruction sets of unknown length. Two x86 sets that would add nothing are left out to save
// build time.
#define HWY_DISABLED_TARGETS \
  (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV | HWY_SSSE3 | HWY_AVX3_DL)
