#pragma once

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include "voxlace/device.h"

namespace voxlace::test {

/// Calls `check` with the CPU back end held to each instruction set of this processor in turn.
template <class Check>
void for_each_instruction_set(const Check& check) {
  for (std::int64_t targets = hwy::SupportedTargets(); targets != 0; targets &= targets - 1) {
    hwy::SetSupportedTargetsForTest(targets);
    SCOPED_TRACE(describe(Device::cpu()));
    check();
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace voxlace::test
