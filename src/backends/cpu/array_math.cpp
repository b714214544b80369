#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <array>
#include <bit>
#include <vector>

#include "backends/cpu/array_microkernels.h"
#include "backends/cpu/elementwise_microkernels.h"
#include "backends/host/executor.h"
#include "backends/portable/array_math/kernels.h"

namespace voxlace::cpu {
namespace {

/// Up to here, counting the keys before each one is quicker than a sort.
constexpr std::size_t kMostRanked = 32;

/// Sorts each key with its position in the low bits: in one word if both fit, and else in two.
void sort_row(const hwy::Sorter& sorter, std::span<std::uint64_t> keys, std::int64_t* order) {
  if (keys.size() <= kMostRanked) {
    for (std::size_t i = 0; i < keys.size(); ++i) {
      std::size_t rank = 0;
      for (std::size_t j = 0; j < i; ++j) rank += keys[j] <= keys[i] ? 1 : 0;
      for (std::size_t j = i + 1; j < keys.size(); ++j) rank += keys[j] < keys[i] ? 1 : 0;
      order[rank] = static_cast<std::int64_t>(i);
    }
    return;
  }
  const auto [least, greatest] = std::ranges::minmax(keys);
  const auto position_bits = static_cast<int>(std::bit_width(keys.size() - 1));
  if (static_cast<int>(std::bit_width(greatest - least)) + position_bits <= 64) {
    for (std::size_t i = 0; i < keys.size(); ++i) keys[i] = (keys[i] - least) << position_bits | i;
    sorter(keys.data(), keys.size(), hwy::SortAscending());
    const std::uint64_t mask = (std::uint64_t{1} << position_bits) - 1;
    for (std::size_t i = 0; i < keys.size(); ++i)
      order[i] = static_cast<std::int64_t>(keys[i] & mask);
    return;
  }
  std::vector<hwy::uint128_t> pairs(keys.size());
  for (std::size_t i = 0; i < keys.size(); ++i) pairs[i] = {.lo = i, .hi = keys[i]};
  sorter(pairs.data(), pairs.size(), hwy::SortAscending());
  for (std::size_t i = 0; i < keys.size(); ++i) order[i] = static_cast<std::int64_t>(pairs[i].lo);
}

struct Executor : host::Executor<false> {
  static constexpr int kTile = kTileValues;
  /// The steps that are worth a task.
  static constexpr std::int64_t kTaskSteps = 1 << 16;

  template <class Kernel>
  static void for_each_range(const Context& /*ctx*/, std::int64_t count, std::int64_t cost,
                             const Kernel& kernel) {
    parallel_for(count, ceil_div(kTaskSteps, cost), kernel);
  }

  /// Likewise with at most one range for each thread, for a job of that many steps.
  template <class Kernel>
  static void for_each_share(const Context& /*ctx*/, std::int64_t count, std::int64_t steps,
                             const Kernel& kernel) {
    const auto shares = std::clamp<std::int64_t>(steps / kTaskSteps, 1, get_num_threads());
    parallel_for(count, ceil_div(count, shares), kernel);
  }

  static VectorFunction vector_function(Function function) {
    return cpu::vector_function(function);
  }

  static void sort_rows(const Context& /*ctx*/, const Array& keys, int /*bits*/, const Array& out) {
    const std::int64_t cols = keys.cols();
    parallel_for(keys.rows(), ceil_div(kTaskSteps / 8, cols), [&](auto first, auto last) {
      const hwy::Sorter sorter;
      for (std::int64_t row = first; row < last; ++row) {
        sort_row(sorter, keys.span<std::uint64_t>().subspan(row * cols, cols),
                 out.data<std::int64_t>() + row * cols);
      }
    });
  }
};

/// A map in float32 that converts packed half types with the processor's instructions.
class MapHalves {
 public:
  MapHalves(Function function, std::span<const Array> operands, const Array& out)
      : function_(function), shortcut_(vector_function(function)), operands_(operands), out_(out) {
    for (std::size_t i = 0; i < operands.size(); ++i) {
      readers_[i].open(operands[i], out);
      is_packed_[i] = operands[i].is_packed();
    }
  }

  [[nodiscard]] bool transposes() const {
    return readers_[0].transposition().rows >= portable::kWideSpan;
  }

  void operator()(std::int64_t first, std::int64_t last) const {
    using enum Function;
    const bool is_arithmetic =
        function_ == add || function_ == sub || function_ == mul || function_ == div;
    for (std::int64_t at = first; at < last; at += kTileValues) {
      const auto count = static_cast<int>(std::min<std::int64_t>(kTileValues, last - at));
      if (is_arithmetic && out_.dtype() == DType::float16) {
        calculate<Float16>(at, count);
      } else if (is_arithmetic && out_.dtype() == DType::bfloat16) {
        calculate<BFloat16>(at, count);
      } else {
        apply(at, count);
      }
    }
  }

 private:
  template <class Half>
  void calculate(std::int64_t at, int count) const {
    alignas(64) float buffers[2][kTileValues];
    const auto operand = [&](int i) -> HalfOperand<Half> {
      if (is_packed_[i] && operands_[i].dtype() == out_.dtype())
        return {operands_[i].data<Half>() + at, nullptr};
      return {nullptr, read(i, at, count, buffers[i])};
    };
    apply_arithmetic(function_, operand(0), operand(1), count, out_.data<Half>() + at);
  }

  void apply(std::int64_t at, int count) const {
    alignas(64) float buffers[4][kTileValues];
    const float* a = read(0, at, count, buffers[0]);
    const float* b = operands_.size() > 1 ? read(1, at, count, buffers[1]) : a;
    const float* c = operands_.size() > 2 ? read(2, at, count, buffers[2]) : a;
    float* results = out_.dtype() == DType::float32 ? out_.data<float>() + at : buffers[3];
    if (shortcut_ != nullptr) {
      shortcut_(a, count, results);
    } else {
      auto* flags = static_cast<std::uint8_t*>(out_.address()) + at;
      portable::Operands<float>{a, b, c, count, results, flags}.apply(function_);
    }
    if (out_.dtype() == DType::float16) convert(results, count, out_.data<Float16>() + at);
    if (out_.dtype() == DType::bfloat16) convert(results, count, out_.data<BFloat16>() + at);
  }

  const float* read(int i, std::int64_t at, int count, float* buffer) const {
    const Array& operand = operands_[i];
    if (!is_half(operand.dtype()) || !is_packed_[i])
      return readers_[i].read(static_cast<std::uint32_t>(at), count, buffer);
    return operand.dtype() == DType::float16
               ? as_floats(operand.data<Float16>() + at, count, buffer)
               : as_floats(operand.data<BFloat16>() + at, count, buffer);
  }

  Function function_;
  VectorFunction shortcut_;
  std::span<const Array> operands_;
  const Array& out_;
  portable::Reader<float, kTileValues> readers_[3];
  bool is_packed_[3] = {};
};

/// A half operand that is broadcast, as float32: each of its values is then converted only once.
Array widened_if_repeated(const Context& ctx, const Array& operand) {
  Shape distinct = operand.shape();
  for (int axis = 0; axis < operand.rank(); ++axis) {
    if (operand.strides()[axis] == 0) distinct[axis] = 1;
  }
  const Array values(operand.address(), operand.dtype(), distinct, operand.device(),
                     operand.owner(), operand.strides());
  if (!is_half(operand.dtype()) || 4 * values.size() > operand.size()) return operand;
  const Array wide = packed(ctx, values, DType::float32);
  Shape strides = wide.strides();
  for (int axis = 0; axis < operand.rank(); ++axis) {
    if (operand.strides()[axis] == 0) strides[axis] = 0;
  }
  return {wide.address(), wide.dtype(), operand.shape(), wide.device(), wide.owner(), strides};
}

struct ArrayMath final : portable::ArrayMath<Executor> {
  void map(const Context& ctx, Function function, DType dtype, std::span<const Array> operands,
           const Array& out) const override {
    const auto holds_halves = [](const Array& x) { return is_half(x.dtype()); };
    if (dtype == DType::float32 &&
        (holds_halves(out) || std::ranges::any_of(operands, holds_halves))) {
      std::array<Array, 3> ready;
      std::ranges::transform(operands, ready.begin(),
                             [&](const Array& x) { return widened_if_repeated(ctx, x); });
      const MapHalves kernel(function, {ready.data(), operands.size()}, out);
      if (!kernel.transposes()) return Executor::for_each_range(ctx, out.size(), 1, kernel);
    }
    portable::ArrayMath<Executor>::map(ctx, function, dtype, operands, out);
  }

  void matmul(const Context& ctx, const Array& lhs, const Array& rhs,
              const Array& out) const override {
    const std::int64_t rows = out.cols();
    const std::int64_t depth = rhs.cols();
    const std::int64_t cols = out.shape()[2];
    if (out.dtype() != DType::float32 || std::min({rows, depth, cols}) < portable::kWideSpan) {
      return portable::ArrayMath<Executor>::matmul(ctx, lhs, rhs, out);
    }
    constexpr std::int64_t kBandRows = 96;
    const std::int64_t bands = ceil_div(rows, kBandRows);
    const auto multiply_bands = [&](std::int64_t first, std::int64_t last) {
      for (std::int64_t band = first; band < last; ++band) {
        const std::int64_t item = band / bands;
        const std::int64_t top = band % bands * kBandRows;
        multiply_matrices(lhs.data<float>() + (item * rows + top) * depth,
                          rhs.data<float>() + item * depth * cols, std::min(kBandRows, rows - top),
                          depth, cols, out.data<float>() + (item * rows + top) * cols);
      }
    };
    Executor::for_each_range(ctx, out.rows() * bands, depth * cols, multiply_bands);
  }
};

const ArrayMath kKernels;

}  // namespace

const ArrayMathKernels& array_math_kernels() { return kKernels; }

}  // namespace voxlace::cpu
