#pragma once

#include <cstdint>

#include "core/arithmetic.h"
#include "voxlace/dtype.h"

// A GPU reaches its bandwidth only if each thread moves 16 bytes at a time. A kernel over rows and
// columns allows that by giving:
//
//   kWidth                  the columns in 16 bytes
//   pack<Width>(row, col)   does that many adjacent columns
//   addresses()             `address_bits` of the arrays that it reads or writes in packs
//
// One that sums along each row takes a `team` of threads, which share that row.

namespace voxlace::portable {

/// `Count` values that move as one access, or in accesses of 16 bytes.
template <class T, int Count>
struct alignas(sizeof(T) * Count < 16 ? sizeof(T) * Count : 16) Pack {
  T at[Count];
};

template <class... T>
std::uintptr_t address_bits(const T*... addresses) {
  return (reinterpret_cast<std::uintptr_t>(addresses) | ...);
}

/// Only on a GPU need the values be aligned.
template <int Width, class T>
VOXLACE_HD Pack<T, Width> load(const T* values) {
#ifdef __CUDA_ARCH__
  return *reinterpret_cast<const Pack<T, Width>*>(values);
#else
  Pack<T, Width> pack;
  for (int i = 0; i < Width; ++i) pack.at[i] = values[i];
  return pack;
#endif
}

template <int Width, class T>
VOXLACE_HD void store(T* out, const Pack<T, Width>& pack) {
#ifdef __CUDA_ARCH__
  *reinterpret_cast<Pack<T, Width>*>(out) = pack;
#else
  for (int i = 0; i < Width; ++i) out[i] = pack.at[i];
#endif
}

/// Rounds and stores `value_of(i)` for each of `Width` places.
template <int Width, class T, class Values>
VOXLACE_HD void store_rounded(T* out, const Values& value_of) {
  Pack<T, Width> pack;
  for (int i = 0; i < Width; ++i) pack.at[i] = rounded<T>(value_of(i));
  store(out, pack);
}

/// Calls `visit(i, value)` with the `Width` values from `first`, unless there is no such array.
template <int Width, class T, class Visitor>
VOXLACE_HD void with_values(const T* values, std::int64_t first, const Visitor& visit) {
  if (values == nullptr) return;
  const Pack<T, Width> pack = load<Width>(values + first);
  for (int i = 0; i < Width; ++i) visit(i, static_cast<Accumulator<T>>(pack.at[i]));
}

/// Runs a kernel over rows and columns on those from `first` to before `last`. One that has packs
/// needs no loop of its own for that.
template <class Kernel>
VOXLACE_HD void run_span(const Kernel& kernel, std::int64_t row, std::int64_t first,
                         std::int64_t last) {
  if constexpr (requires { kernel(row, first, last); }) {
    kernel(row, first, last);
  } else {
    for (std::int64_t col = first; col < last; ++col) kernel.template pack<1>(row, col);
  }
}

/// A team of one thread.
struct Alone {
  /// Calls `visit(col, value)` with this thread's share of the row.
  template <class T, class Visitor>
  static void read(const T* row, std::int64_t cols, const Visitor& visit) {
    for (std::int64_t col = 0; col < cols; ++col) visit(col, static_cast<Accumulator<T>>(row[col]));
  }

  /// The same, and writes what `visit` returns.
  template <class T, class Visitor>
  static void map(const T* row, std::int64_t cols, T* out, const Visitor& visit) {
    read(row, cols,
         [&](std::int64_t col, auto value) { out[col] = rounded<T>(visit(col, value)); });
  }

  /// Each thread's value, combined.
  template <class Sum, class Combine>
  static Sum gather(Sum value, const Combine& /*combine*/) {
    return value;
  }
};

}  // namespace voxlace::portable
