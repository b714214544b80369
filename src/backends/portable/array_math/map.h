#pragma once

#include <algorithm>
#include <cstdint>

#include "backends/portable/array_math/reader.h"

namespace voxlace::portable {

/// A tile of operands, in the type that is computed in.
template <class T>
struct Operands {
  const T* a;
  const T* b;
  const T* c;
  int count;
  T* out;
  /// Where the answers of a test go.
  std::uint8_t* flags;

  VOXLACE_HD void apply(Function function) const {
    namespace s = scalars;
    switch (function) {
      case Function::neg:
        return each([](T x, T) { return s::neg(x); });
      case Function::abs:
        return each([](T x, T) { return s::abs(x); });
      case Function::sign:
        return each([](T x, T) { return static_cast<T>((x > 0 ? 1 : 0) - s::is_negative(x)); });
      case Function::isnan:
        return each([](T x, T) { return s::is_nan(x); });
      case Function::isfinite:
        return each([](T x, T) { return s::sub(x, x) == 0; });
      case Function::add:
        return each([](T x, T y) { return s::add(x, y); });
      case Function::sub:
        return each([](T x, T y) { return s::sub(x, y); });
      case Function::mul:
        return each([](T x, T y) { return s::mul(x, y); });
      case Function::floor_div:
        return each([](T x, T y) { return s::floor_div(x, y); });
      case Function::trunc_div:
        return each([](T x, T y) { return s::trunc_div(x, y); });
      case Function::remainder:
        return each([](T x, T y) { return s::remainder(x, y); });
      case Function::fmod:
        return each([](T x, T y) { return s::fmod(x, y); });
      case Function::pow:
        return each([](T x, T y) { return s::pow(x, y); });
      case Function::maximum:
        return each([](T x, T y) { return s::maximum(x, y); });
      case Function::minimum:
        return each([](T x, T y) { return s::minimum(x, y); });
      case Function::eq:
        return each([](T x, T y) { return x == y; });
      case Function::ne:
        return each([](T x, T y) { return x != y; });
      case Function::lt:
        return each([](T x, T y) { return x < y; });
      case Function::le:
        return each([](T x, T y) { return x <= y; });
      case Function::where:
        return select();
      default:
        if constexpr (s::kIsFloat<T>) {
          apply_to_floats(function);
        } else {
          apply_to_integers(function);
        }
    }
  }

 private:
  VOXLACE_HD void apply_to_floats(Function function) const {
    switch (function) {
      case Function::floor:
        return each([](T x, T) { return scalars::floor(x); });
      case Function::ceil:
        return each([](T x, T) { return scalars::ceil(x); });
      case Function::round:
        return each([](T x, T) { return scalars::round(x); });
      case Function::trunc:
        return each([](T x, T) { return scalars::trunc(x); });
      case Function::sqrt:
        return each([](T x, T) { return std::sqrt(x); });
      case Function::rsqrt:
        return each([](T x, T) { return 1 / std::sqrt(x); });
      case Function::exp:
        return each([](T x, T) { return std::exp(x); });
      case Function::expm1:
        return each([](T x, T) { return std::expm1(x); });
      case Function::log:
        return each([](T x, T) { return std::log(x); });
      case Function::log1p:
        return each([](T x, T) { return std::log1p(x); });
      case Function::sin:
        return each([](T x, T) { return std::sin(x); });
      case Function::cos:
        return each([](T x, T) { return std::cos(x); });
      case Function::tanh:
        return each([](T x, T) { return std::tanh(x); });
      case Function::sigmoid:
        return each([](T x, T) { return 1 / (1 + std::exp(-x)); });
      case Function::erf:
        return each([](T x, T) { return std::erf(x); });
      case Function::div:
        return each([](T x, T y) { return x / y; });
      case Function::atan2:
        return each([](T x, T y) { return std::atan2(x, y); });
      default:
        return each([](T x, T) { return x; });
    }
  }

  VOXLACE_HD void apply_to_integers(Function function) const {
    switch (function) {
      case Function::bit_and:
        return each([](T x, T y) { return static_cast<T>(x & y); });
      case Function::bit_or:
        return each([](T x, T y) { return static_cast<T>(x | y); });
      case Function::bit_xor:
        return each([](T x, T y) { return static_cast<T>(x ^ y); });
      case Function::shift_left:
        return each([](T x, T y) { return scalars::shift_left(x, y); });
      case Function::shift_right:
        return each([](T x, T y) { return scalars::shift_right(x, y); });
      default:  // Rounding changes nothing.
        return each([](T x, T) { return x; });
    }
  }

  template <class Compute>
  VOXLACE_HD void each(const Compute& compute) const {
    if constexpr (std::is_same_v<decltype(compute(*a, *b)), bool>) {
      loop(compute, a, b, count, flags);
    } else {
      loop(compute, a, b, count, out);
    }
  }

  template <class Compute, class Result>
  VOXLACE_HD static void loop(const Compute& compute, const T* x, const T* y, int n,
                              Result* __restrict__ results) {
    for (int i = 0; i < n; ++i) results[i] = compute(x[i], y[i]);
  }

  VOXLACE_HD void select() const {
    const Operands local = *this;
    for (int i = 0; i < local.count; ++i) {
      const T if_set = local.b[i];
      const T otherwise = local.c[i];
      local.out[i] = local.a[i] != 0 ? if_set : otherwise;
    }
  }
};

/// One kernel for every function: the choice is made once for a tile.
template <class T, int Tile>
struct Map {
  Function function;
  int arity;
  Reader<T, Tile> readers[3];
  void* out;
  DType out_dtype;
  /// On the host, what takes the place of `function`, if anything.
  VectorFunction shortcut;

  VOXLACE_HD void operator()(std::int64_t first, std::int64_t last) const {
    const bool is_narrowed = out_dtype == DType::float16 || out_dtype == DType::bfloat16;
    for (std::int64_t at = first; at < last; at += Tile) {
      const int count = Tile == 1 || last - at > Tile ? Tile : static_cast<int>(last - at);
      const auto position = static_cast<std::uint32_t>(at);
      T buffers[4][Tile];
      // A test writes to `out` as bytes.
      T* results = is_narrowed || (out_dtype == DType::uint8 && sizeof(T) > 1)
                       ? buffers[3]
                       : static_cast<T*>(out) + at;
      const bool only_converts = function == Function::identity;
      const T* a = readers[0].read(position, count, only_converts ? results : buffers[0]);
      const T* b = arity > 1 ? readers[1].read(position, count, buffers[1]) : a;
      const T* c = arity > 2 ? readers[2].read(position, count, buffers[2]) : a;
      if (a != results) apply({a, b, c, count, results, static_cast<std::uint8_t*>(out) + at});
      if constexpr (std::is_same_v<T, float>) {
        if (out_dtype == DType::float16) narrow(results, count, static_cast<Float16*>(out) + at);
        if (out_dtype == DType::bfloat16) narrow(results, count, static_cast<BFloat16*>(out) + at);
      }
    }
  }

  VOXLACE_HD void apply(const Operands<T>& tile) const {
    if constexpr (Tile > 1 && std::is_same_v<T, float>) {
      if (shortcut != nullptr) return shortcut(tile.a, tile.count, tile.out);
    }
    tile.apply(function);
  }

  template <class Half>
  VOXLACE_HD static void narrow(const float* values, int count, Half* halves) {
    for (int i = 0; i < count; ++i) halves[i] = Half(values[i]);
  }
};

/// For threads that take no tile: each shares the choices among a few values, in whole loads.
template <class T>
struct MapPacks {
  static constexpr int kWidth = 4;

  Map<T, 1> map;

  [[nodiscard]] bool suits(const Array& out) const {
    const auto has_packs = [](const Reader<T, 1>& reader) {
      return reader.template has_packs<kWidth>();
    };
    return out.size() % kWidth == 0 && address_bits(out.address()) % 16 == 0 &&
           std::all_of(map.readers, map.readers + map.arity, has_packs);
  }

  VOXLACE_HD void operator()(std::int64_t pack) const {
    const auto at = static_cast<std::uint32_t>(pack * kWidth);
    const Pack<T, kWidth> a = map.readers[0].template read_pack<kWidth>(at);
    const Pack<T, kWidth> b = map.arity > 1 ? map.readers[1].template read_pack<kWidth>(at) : a;
    const Pack<T, kWidth> c = map.arity > 2 ? map.readers[2].template read_pack<kWidth>(at) : a;
    Pack<T, kWidth> results{};
    Pack<std::uint8_t, kWidth> flags{};
    Operands<T>{a.at, b.at, c.at, kWidth, results.at, flags.at}.apply(map.function);
    if (is_test(map.function)) return store(static_cast<std::uint8_t*>(map.out) + at, flags);
    if constexpr (std::is_same_v<T, float>) {
      const auto value = [&](int i) { return results.at[i]; };
      if (map.out_dtype == DType::float16)
        return store_rounded<kWidth>(static_cast<Float16*>(map.out) + at, value);
      if (map.out_dtype == DType::bfloat16)
        return store_rounded<kWidth>(static_cast<BFloat16*>(map.out) + at, value);
    }
    store(static_cast<T*>(map.out) + at, results);
  }
};

/// Runs a kernel over packed (A, rows, cols) block by block, for an operand that is transposed: a
/// block uses all of each cache line that it reads.
template <class Kernel>
struct InBlocks {
  static constexpr std::int64_t kSide = 64;

  const Kernel& kernel;
  std::int64_t rows;
  std::int64_t cols;
  std::int64_t down = ceil_div(rows, kSide);
  std::int64_t across = ceil_div(cols, kSide);

  void operator()(std::int64_t first, std::int64_t last) const {
    for (std::int64_t block = first; block < last; ++block) {
      const std::int64_t top = block % down * kSide;
      const std::int64_t left = block / down % across * kSide;
      const std::int64_t start = block / down / across * rows * cols + left;
      for (std::int64_t row = top; row < std::min(top + kSide, rows); ++row) {
        kernel(start + row * cols, start + row * cols + std::min(kSide, cols - left));
      }
    }
  }
};

struct Arange {
  std::int64_t* out;

  VOXLACE_HD void operator()(std::int64_t i) const { out[i] = i; }
};

}  // namespace voxlace::portable
