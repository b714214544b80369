#pragma once

#include <concepts>
#include <cstdint>
#include <tuple>

#include "core/arithmetic.h"
#include "core/parallel.h"
#include "voxlace/dtype.h"

// What the SIMD loops over rows share. They take the types that are summed in float32, and leave
// float64 to the portable kernels.

namespace voxlace::cpu {

template <class T>
concept NarrowFloat =
    std::same_as<T, float> || std::same_as<T, Float16> || std::same_as<T, BFloat16>;

/// A `Table<T>` for each of them.
template <template <class> class Table>
using NarrowFloatTables = std::tuple<Table<float>, Table<Float16>, Table<BFloat16>>;

/// A shorter row fills no vector, and is left to the portable kernel too.
inline constexpr std::int64_t kFewestChannels = 4;

/// A larger result would not stay in the caches, and is written without being read first.
inline constexpr std::size_t kStreamedBytes = std::size_t{16} << 20;

/// The values that are worth a task.
inline constexpr std::int64_t kTaskValues = 1 << 15;

/// Calls `loop(kernel, first, last)` over `count` rows, each of which reads about `values` values.
template <class Kernel>
void for_each_run(std::int64_t count, std::int64_t values, const Kernel& kernel,
                  void (*loop)(Kernel, std::int64_t, std::int64_t)) {
  parallel_for(count, ceil_div(kTaskValues, values),
               [&](std::int64_t first, std::int64_t last) { loop(kernel, first, last); });
}

}  // namespace voxlace::cpu
