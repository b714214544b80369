// Words go to a GPU as a kernel's argument. Coming back, a kernel writes them to pinned memory,
// which the host watches. Every new coordinate set has its size and faults read this way.

#include <array>
#include <atomic>
#include <chrono>
#include <cstring>

#include "backends/cuda/mailbox.cuh"
#include "backends/cuda/ptx.cuh"
#include "backends/cuda/runtime.cuh"

namespace voxlace::cuda {
namespace {

constexpr unsigned kWords = 16;
constexpr int kMailboxes = 32;
/// After this the driver does the waiting, as it also reports a failed kernel.
constexpr std::chrono::milliseconds kWatchTime{2};

/// Each word arrives in one write with a mark above it, so their order does not matter.
struct alignas(64) Mailbox {
  static constexpr std::uint64_t kArrived = std::uint64_t{1} << 32;

  volatile std::uint64_t words[kWords];
};

struct Letter {
  const std::uint32_t* words;
  Mailbox* mailbox;
};

__global__ void post(const __grid_constant__ Letter letter) {
  await_earlier_kernels();
  letter.mailbox->words[threadIdx.x] = Mailbox::kArrived | letter.words[threadIdx.x];
}

struct Parcel {
  std::uint32_t words[kWords];
  std::uint32_t* target;
};

__global__ void deliver(const __grid_constant__ Parcel parcel) {
  await_earlier_kernels();
  parcel.target[threadIdx.x] = parcel.words[threadIdx.x];
}

/// Null if the system pins no memory. They are never freed.
Mailbox* mailboxes() {
  static Mailbox* const all = [] {
    void* pinned = nullptr;
    if (cudaHostAlloc(&pinned, kMailboxes * sizeof(Mailbox),
                      cudaHostAllocPortable | cudaHostAllocMapped) != cudaSuccess)
      cudaGetLastError();
    return static_cast<Mailbox*>(pinned);
  }();
  return all;
}

bool fetch(const Context& ctx, const Array& source, const Array& target, unsigned count) {
  if (mailboxes() == nullptr) return false;
  // One whose read has failed stays taken, since its kernel may yet write to it.
  static std::array<std::atomic<bool>, kMailboxes> is_taken{};
  int own = 0;
  while (own < kMailboxes && is_taken[own].exchange(true)) ++own;
  if (own == kMailboxes) return false;

  Mailbox& mailbox = mailboxes()[own];
  for (unsigned i = 0; i < count; ++i) mailbox.words[i] = 0;
  launch<post>(ctx, {1, count},
               Letter{static_cast<const std::uint32_t*>(source.address()), &mailbox});
  const auto deadline = std::chrono::steady_clock::now() + kWatchTime;
  for (unsigned i = 0; i < count; ++i) {
    while (mailbox.words[i] == 0) {
      if (std::chrono::steady_clock::now() > deadline) check(cudaStreamSynchronize(stream_of(ctx)));
    }
    const auto word = static_cast<std::uint32_t>(mailbox.words[i]);
    std::memcpy(static_cast<std::byte*>(target.address()) + 4 * i, &word, 4);
  }
  is_taken[own] = false;
  return true;
}

}  // namespace

bool send_by_mail(const Context& ctx, const Array& source, const Array& target) {
  const void* on_gpu = (source.device().is_cuda() ? source : target).address();
  if (source.bytes() > 4 * kWords ||
      (source.bytes() | reinterpret_cast<std::uintptr_t>(on_gpu)) % 4 != 0)
    return false;
  const auto count = static_cast<unsigned>(source.bytes() / 4);
  if (source.device().is_cuda()) return fetch(ctx, source, target, count);
  Parcel parcel{{}, static_cast<std::uint32_t*>(target.address())};
  std::memcpy(parcel.words, source.address(), source.bytes());
  launch<deliver>(ctx, {1, count}, parcel);
  return true;
}

}  // namespace voxlace::cuda
