#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "backends/array_math.h"
#include "backends/cpu/narrow_floats.h"
#include "voxlace/features.h"
#include "voxlace/join.h"

// Loops over adjacent values, for this processor. No result depends on a value's position, and no
// output may overlap an input.

namespace voxlace::cpu {

/// Values that a thread takes through all of its steps at once, in its first cache.
inline constexpr int kTileValues = 512;

void convert(const Float16* values, std::int64_t count, float* out);
void convert(const BFloat16* values, std::int64_t count, float* out);
void convert(const float* values, std::int64_t count, Float16* out);
void convert(const float* values, std::int64_t count, BFloat16* out);

/// A copy that writes past the caches. Other threads see it after `end_streams`.
void stream_bytes(const void* source, std::size_t bytes, void* target);
void end_streams();

/// `values` as float32: where they lie if they are, else in `buffer`.
template <NarrowFloat T>
const float* as_floats(const T* values, std::int64_t count, float* buffer) {
  if constexpr (std::is_same_v<T, float>) {
    return values;
  } else {
    convert(values, count, buffer);
    return buffer;
  }
}

/// Calls `compute(results)`, and rounds those to `out`. There are at most kTileValues.
template <NarrowFloat T, class Compute>
void store_floats(T* out, std::int64_t count, const Compute& compute) {
  if constexpr (std::is_same_v<T, float>) {
    compute(out);
  } else {
    alignas(64) float results[kTileValues];
    compute(results);
    convert(results, count, out);
  }
}

/// One of the two is null.
template <class Half>
struct HalfOperand {
  const Half* halves;
  const float* floats;
};

// Adds, subtracts, multiplies or divides in float32, with no stop in memory for the conversions.
void apply_arithmetic(Function function, HalfOperand<Float16> lhs, HalfOperand<Float16> rhs,
                      std::int64_t count, Float16* out);
void apply_arithmetic(Function function, HalfOperand<BFloat16> lhs, HalfOperand<BFloat16> rhs,
                      std::int64_t count, BFloat16* out);

/// values * scale + shift + residual, of which the last three may be null.
struct Affine {
  const float* values;
  const float* scale;
  const float* shift;
  const float* residual;
};

void apply_affine(const Affine& terms, std::int64_t count, float* out);

/// u - floor(u), for u = (position - origin) / size.
void find_fractions(const float* positions, const float* origins, const float* sizes,
                    std::int64_t count, float* out);

/// Here `out` may be `lhs`.
void apply_binary(BinaryOp op, const float* lhs, const float* rhs, std::int64_t count, float* out);

void apply_activation(const Activation& activation, const float* values, std::int64_t count,
                      float* out);

/// Null for a function that a compiler turns into vectors by itself, or that has no such loop.
[[nodiscard]] VectorFunction vector_function(Function function);

}  // namespace voxlace::cpu
