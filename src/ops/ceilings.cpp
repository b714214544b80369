#include "voxlace/ceilings.h"

#include <algorithm>
#include <chrono>

#include "backends/backend.h"

namespace voxlace {
namespace {

/// The best of several timings of `work`, which returns how much it did.
template <class Work>
double best_rate(const Context& ctx, const Work& work) {
  constexpr int kTrials = 6;
  double best = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    ctx.synchronize();
    const auto start = std::chrono::steady_clock::now();
    const double amount = work();
    ctx.synchronize();
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    best = std::max(best, amount / seconds.count());
  }
  return best;
}

}  // namespace

Ceilings measure_ceilings(const Context& ctx, DType dtype) {
  if (!is_float(dtype))
    fail<TypeError>("measure_ceilings", "dtype must be a float type, not ", dtype);
  const DeviceKernels& device = backend_of(ctx).device;
  const std::int64_t bytes = std::int64_t{ctx.device().is_cuda() ? 1024 : 128} << 20;
  const Array source = ctx.empty({bytes}, DType::uint8);
  const Array target = ctx.empty({bytes}, DType::uint8);
  device.fill_bytes(ctx, source, 0x5a);
  return {
      .flops_per_second = best_rate(ctx, [&] { return device.saturate_multipliers(ctx, dtype); }),
      .bytes_per_second = best_rate(ctx, [&] {
        device.transfer(ctx, source, target);
        return 2.0 * static_cast<double>(bytes);
      })};
}

}  // namespace voxlace
