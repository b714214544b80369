#pragma once

#include "backends/host/executor.h"
#include "backends/portable/sparse/nonzeros.h"

namespace voxlace::cpu {

/// Runs the two portable kernels that search a dense matrix as loops with no branch on a value.
struct NonzeroExecutor : host::Executor<false> {
  using host::Executor<false>::for_each;

  static void for_each(const Context& ctx, std::int64_t runs, const portable::CountRuns& kernel);
  static void for_each(const Context& ctx, std::int64_t runs,
                       const portable::WriteNonzeros& kernel);
};

}  // namespace voxlace::cpu
