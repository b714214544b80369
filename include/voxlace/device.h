#pragma once

#include <cstdint>
#include <ostream>
#include <string>

namespace voxlace {

enum class DeviceType : std::uint8_t { cpu, cuda };

struct Device {
  DeviceType type = DeviceType::cpu;
  int index = 0;

  [[nodiscard]] static constexpr Device cpu() { return {}; }
  [[nodiscard]] static constexpr Device cuda(int index = 0) { return {DeviceType::cuda, index}; }
  [[nodiscard]] constexpr bool is_cuda() const { return type == DeviceType::cuda; }

  friend bool operator==(const Device&, const Device&) = default;
};

/// Prints "cpu" or "cuda:0".
std::ostream& operator<<(std::ostream& out, Device device);

/// Zero without a driver, without a GPU, or in a build without CUDA. Never throws.
[[nodiscard]] int cuda_device_count() noexcept;

/// Whether the first GPU can run this build's kernels. Never throws.
[[nodiscard]] bool cuda_is_available() noexcept;

/// Why that GPU cannot run this build's kernels, such as an old driver. Empty if it can.
[[nodiscard]] std::string why_cuda_is_unusable(int index = 0);

/// The GPU's name, or the instruction set that the CPU kernels use.
[[nodiscard]] std::string describe(Device device);

/// CPU threads per operator; at first, the cores that the process may use. Results do not
/// depend on it.
[[nodiscard]] int get_num_threads();
void set_num_threads(int count);

}  // namespace voxlace
