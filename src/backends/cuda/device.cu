#include "backends/cuda/for_each.cuh"
#include "backends/cuda/kernels.h"
#include "backends/cuda/mailbox.cuh"
#include "backends/cuda/recording.cuh"
#include "backends/cuda/runtime.cuh"
#include "backends/cuda/wgmma.cuh"
#include "core/memory.h"

namespace voxlace::cuda {
namespace {

/// Slow, and releasing a block waits for the device: this is for a pool to draw on.
struct DeviceMemory final : Allocator {
  std::shared_ptr<void> allocate(const Context& ctx, std::size_t bytes) override {
    const DeviceScope scope(ctx.device());
    void* block = nullptr;
    check(cudaMalloc(&block, bytes));
    return {block, [device = ctx.device()](void* memory) {
              release_on(device, [&] { cudaFree(memory); });
            }};
  }
};

struct FillChunks {
  std::uint32_t* words;
  std::int64_t count;
  std::uint32_t value;

  __device__ void operator()(std::int64_t chunk) const {
    if (4 * chunk + 4 <= count) {
      reinterpret_cast<uint4*>(words)[chunk] = {value, value, value, value};
      return;
    }
    for (std::int64_t word = 4 * chunk; word < count; ++word) words[word] = value;
  }
};

constexpr int kSaturatingThreads = 256;
constexpr int kSaturatingRounds = 1 << 13;
constexpr int kChains = 16;

/// A round is `kChains` multiply-adds in each thread, or as many 16 x 8 x 16 products in each warp.
template <class T>
__global__ void __launch_bounds__(kSaturatingThreads) saturate(Accumulator<T>* sink) {
  await_earlier_kernels();
  // Varied operands, as real ones are: a GPU draws less power on zeros, and then clocks higher.
  const auto noise = [](unsigned i) { return (i * 0x9e3779b1U & 0x83ff83ffU) | 0x38003800U; };
  Accumulator<T> sums[kChains][sizeof(T) == 2 ? 4 : 1] = {};
  if constexpr (sizeof(T) == 2) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    __shared__ __align__(1024) std::uint32_t tile[8 * kChains * kLineBytes / 4];
    for (unsigned i = threadIdx.x; i < sizeof tile / 4; i += blockDim.x) tile[i] = noise(i);
    publish_tiles();
    __syncthreads();
    const std::uint64_t operand = tile_descriptor(shared_address(tile));
    for (int round = 0; round < kSaturatingRounds; round += 4) {
      begin_products();
#pragma unroll
      for (int slice = 0; slice < 4; ++slice)
        wgmma<T, false, false>(sums, operand + 2 * slice, operand + 2 * slice);
      commit_products();
      await_products<1>();
    }
    await_products<0>();
    pin(sums);
#else
    const Words<4> a{{noise(threadIdx.x), noise(threadIdx.x + 1), noise(threadIdx.x + 2),
                      noise(threadIdx.x + 3)}};
    for (int round = 0; round < kSaturatingRounds; ++round) {
#pragma unroll
      for (int chain = 0; chain < kChains; ++chain) mma<T>(sums[chain], a, noise(chain), a.at[0]);
    }
#endif
  } else {
    const T factor = static_cast<T>(noise(threadIdx.x)) * T{0x1p-32};
#pragma unroll
    for (int chain = 0; chain < kChains; ++chain) sums[chain][0] = static_cast<T>(chain);
#pragma unroll 16
    for (int round = 0; round < kSaturatingRounds; ++round) {
#pragma unroll
      for (auto& sum : sums) sum[0] = fma(sum[0], factor, factor);
    }
  }
  Accumulator<T> total = 0;
#pragma unroll
  for (const auto& sum : sums) total += sum[0];
  sink[blockIdx.x * blockDim.x + threadIdx.x] = total;
}

struct Gpu final : DeviceKernels {
  std::string describe(Device device) const override { return gpu_info(device).name; }

  std::shared_ptr<Allocator> make_pool(Device /*device*/) const override {
    return make_pool_over(std::make_shared<DeviceMemory>(), 0);
  }

  void synchronize(const Context& ctx) const override {
    const DeviceScope scope(ctx.device());
    check(cudaStreamSynchronize(stream_of(ctx)));
  }

  void drain(Device device) const noexcept override {
    release_on(device, [] { check(cudaDeviceSynchronize()); });
  }

  void fill_bytes(const Context& ctx, const Array& array, int byte) const override {
    // Unlike a memset, a kernel overlaps its launch with its neighbours'.
    if (array.bytes() % 4 == 0 && reinterpret_cast<std::uintptr_t>(array.address()) % 16 == 0) {
      const auto words = static_cast<std::int64_t>(array.bytes() / 4);
      return for_each(
          ctx, ceil_div(words, 4),
          FillChunks{static_cast<std::uint32_t*>(array.address()), words, byte * 0x01010101U});
    }
    const DeviceScope scope(ctx.device());
    check(cudaMemsetAsync(array.address(), byte, array.bytes(), stream_of(ctx)));
  }

  void transfer(const Context& ctx, const Array& source, const Array& target) const override {
    if (source.size() == 0) return;
    const DeviceScope scope(ctx.device());
    if (source.device() != target.device() && send_by_mail(ctx, source, target)) return;
    check(cudaMemcpyAsync(target.address(), source.address(), source.bytes(), cudaMemcpyDefault,
                          stream_of(ctx)));
    if (source.device() != target.device()) check(cudaStreamSynchronize(stream_of(ctx)));
  }

  Work record(Device device, const std::shared_ptr<Allocator>& memory,
              const Work& work) const override {
    return record_graph(device, memory, work);
  }

  double saturate_multipliers(const Context& ctx, DType dtype) const override {
    const int blocks = 16 * gpu_info(ctx.device()).multiprocessors;
    const Array sink = ctx.empty({blocks, kSaturatingThreads}, accumulator_of(dtype));
    visit_float(dtype, [&]<class T>() {
      launch<saturate<T>>(ctx, {static_cast<unsigned>(blocks), kSaturatingThreads},
                          sink.data<Accumulator<T>>());
    });
    const double per_chain = is_half(dtype) ? 16 * 8 * 16 / kWarp : 1;
    return 2 * per_chain * kChains * kSaturatingRounds * static_cast<double>(sink.size());
  }
};

}  // namespace

const DeviceKernels& device_kernels() {
  static const Gpu kernels;
  return kernels;
}

}  // namespace voxlace::cuda
