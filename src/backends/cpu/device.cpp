#include <atomic>
#include <cstring>

#include "backends/cpu/kernels.h"
#include "backends/cpu/microkernels.h"
#include "core/memory.h"
#include "core/parallel.h"

namespace voxlace::cpu {
namespace {

/// Calls `body(offset, bytes)` over all of `array`, in parallel.
template <class Body>
void for_each_block(const Array& array, const Body& body) {
  parallel_for(static_cast<std::int64_t>(array.bytes()), 4 << 20,
               [&](std::int64_t begin, std::int64_t end) {
                 body(begin, static_cast<std::size_t>(end - begin));
               });
}

std::byte* bytes_of(const Array& array) { return static_cast<std::byte*>(array.address()); }

struct Host final : DeviceKernels {
  [[nodiscard]] std::string describe(Device /*device*/) const override {
    return "CPU with " + std::string(best_target().name);
  }

  [[nodiscard]] std::shared_ptr<Allocator> make_pool(Device /*device*/) const override {
    return make_pool_over(heap_allocator(), 32 << 10);  // The heap keeps small blocks itself.
  }

  void synchronize(const Context& /*ctx*/) const override {}

  void fill_bytes(const Context& /*ctx*/, const Array& array, int byte) const override {
    for_each_block(array, [&](std::int64_t at, std::size_t bytes) {
      std::memset(bytes_of(array) + at, byte, bytes);
    });
  }

  void transfer(const Context& /*ctx*/, const Array& source, const Array& target) const override {
    for_each_block(source, [&](std::int64_t at, std::size_t bytes) {
      std::memcpy(bytes_of(target) + at, bytes_of(source) + at, bytes);
    });
  }

  [[nodiscard]] double saturate_multipliers(const Context& /*ctx*/, DType dtype) const override {
    const auto saturate =
        best_target().visit(dtype, [](const auto& kernels) { return kernels.saturate; });
    std::atomic<double> operations = 0;
    const int threads = get_num_threads();
    parallel_tasks(std::int64_t{64} * threads, threads,
                   [&](std::int64_t, int) { operations += saturate(1 << 17); });
    return operations;
  }
};

}  // namespace

const DeviceKernels& device_kernels() {
  static const Host kernels;
  return kernels;
}

}  // namespace voxlace::cpu
