#pragma once

#include <atomic>
#include <cstdint>
#include <span>

#include "backends/backend.h"

// The kernels of src/arrays. They compute in uint8, int32, int64, float32 or float64, and no array
// has more than kMaxRows elements.

namespace voxlace {

/// An elementwise function, with PyTorch's meaning.
enum class Function : std::uint8_t {
  // Of one operand.
  identity,
  neg,
  abs,
  sign,
  floor,
  ceil,
  round,
  trunc,
  isnan,
  isfinite,
  // Of one float.
  sqrt,
  rsqrt,
  exp,
  expm1,
  log,
  log1p,
  sin,
  cos,
  tanh,
  sigmoid,
  erf,
  // Of two floats.
  div,
  atan2,
  // Of two operands.
  add,
  sub,
  mul,
  floor_div,
  trunc_div,
  remainder,
  fmod,
  pow,
  maximum,
  minimum,
  eq,
  ne,
  lt,
  le,
  // Of two integers.
  bit_and,
  bit_or,
  bit_xor,
  shift_left,
  shift_right,
  // Of three operands.
  where,
};

/// Whether its results are flags.
VOXLACE_HD inline bool is_test(Function function) {
  return (function >= Function::isnan && function <= Function::isfinite) ||
         (function >= Function::eq && function <= Function::le);
}

/// A loop that applies a function of one float32.
using VectorFunction = void (*)(const float* values, std::int64_t count, float* out);

/// How a value joins those before it. NaN wins `max` and `min`.
enum class Combiner : std::uint8_t { replace, sum, prod, max, min };

/// Where a kernel reports a bad value: two words that start at zero.
struct Alarm {
  std::uint64_t* words;

  /// Keeps the greatest bits, so that the message does not depend on timing.
  VOXLACE_HD void raise(std::int64_t value) const {
    keep_greatest(words[0], 1);
    keep_greatest(words[1], static_cast<std::uint64_t>(value));
  }

 private:
  VOXLACE_HD static void keep_greatest(std::uint64_t& word, std::uint64_t value) {
#ifdef __CUDA_ARCH__
    atomicMax(reinterpret_cast<unsigned long long*>(&word), value);
#else
    const std::atomic_ref greatest(word);
    for (std::uint64_t seen = greatest;
         value > seen && !greatest.compare_exchange_weak(seen, value);) {
    }
#endif
  }
};

/// Values, and optionally the int64 position along the reduced axis at which each was found.
struct Reduced {
  Array values;
  Array positions{};
};

/// Results are not empty unless a comment says so.
struct ArrayMathKernels : Kernels {
  /// Converts the operands to `dtype` and applies the function. They have the shape of `out`, with
  /// any strides, and may be half types. One that repeats a single value may be on the host. `out`
  /// is uint8 for a test, and else `dtype`, or a half type if that is float32.
  virtual void map(const Context& ctx, Function function, DType dtype,
                   std::span<const Array> operands, const Array& out) const = 0;
  virtual void arange(const Context& ctx, const Array& out) const = 0;
  /// From (A, K, B) to (A, 1, B), in an order that depends on K and B alone.
  [[nodiscard]] virtual Reduced reduce(const Context& ctx, Combiner combiner, const Array& values,
                                       bool with_positions) const = 0;
  /// Inclusive, along axis 1 of (A, K, B).
  virtual void scan(const Context& ctx, Combiner combiner, const Array& values,
                    const Array& out) const = 0;
  /// Stable, along each row of (A, K).
  virtual void argsort(const Context& ctx, const Array& values, bool descending,
                       const Array& out) const = 0;
  /// The int64 positions of the uint8 flags that are set, which may be none. Waits for the device.
  [[nodiscard]] virtual Array nonzero(const Context& ctx, const Array& flags) const = 0;
  /// `sorted` may be empty.
  virtual void searchsorted(const Context& ctx, const Array& sorted, const Array& queries,
                            bool right, const Array& out) const = 0;
  /// Raises the alarm for an integer outside [least, greatest].
  virtual void check_range(const Context& ctx, const Array& values, std::int64_t least,
                           std::int64_t greatest, Alarm alarm) const = 0;
  /// Each index as an int32 row below `count`. One that names none gives -1, and raises the alarm.
  virtual void resolve(const Context& ctx, const Array& index, std::int64_t count, Alarm alarm,
                       const Array& rows) const = 0;
  /// From (N, C) of any type, where N may be 0, to (M, C). The row -1 reads zeros.
  virtual void take(const Context& ctx, const Array& values, const Array& rows,
                    const Array& out) const = 0;
  /// Combines (M, C) into (N, C), in order. The row -1 is skipped.
  virtual void scatter(const Context& ctx, Combiner combiner, const Array& rows,
                       const Array& values, const Array& out) const = 0;
  /// (A, M, K) by (A, K, N), where K may be 0.
  virtual void matmul(const Context& ctx, const Array& lhs, const Array& rhs,
                      const Array& out) const = 0;
};

namespace reference {
const ArrayMathKernels& array_math_kernels();
}
namespace cpu {
const ArrayMathKernels& array_math_kernels();
}
namespace cuda {
const ArrayMathKernels& array_math_kernels();
}

[[nodiscard]] inline const ArrayMathKernels& array_math_of(const Context& ctx) {
  if (ctx.is_reference()) return reference::array_math_kernels();
  return ctx.device().is_cuda() ? cuda::array_math_kernels() : cpu::array_math_kernels();
}

}  // namespace voxlace
