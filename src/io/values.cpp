#include "io/values.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

namespace voxlace::io {

Strided strided(const Array& array, std::int64_t column) {
  const auto size = static_cast<std::ptrdiff_t>(size_of(array.dtype()));
  const std::int64_t first = array.rank() > 1 && array.rows() > 0 ? column * array.strides()[1] : 0;
  return {static_cast<char*>(array.address()) + first * size, array.strides()[0] * size,
          array.dtype()};
}

void copy_values(Strided from, Strided to, std::int64_t count) {
  const auto copy = [=]<std::size_t kSize>() {
    for (std::int64_t i = 0; i < count; ++i) std::memcpy(to.from(i).data, from.from(i).data, kSize);
  };
  const std::size_t size = size_of(from.dtype);
  if (size == 1) copy.operator()<1>();
  if (size == 2) copy.operator()<2>();
  if (size == 4) copy.operator()<4>();
  if (size == 8) copy.operator()<8>();
}

void reverse_bytes(Strided values, std::int64_t count) {
  const std::size_t size = size_of(values.dtype);
  for (std::int64_t i = 0; i < count; ++i) {
    std::reverse(values.from(i).data, values.from(i).data + size);
  }
}

bool load_values(Strided from, std::span<double> to) {
  bool is_exact = true;
  visit_real(from.dtype, [&]<class T>() {
    for (std::size_t i = 0; i < to.size(); ++i) {
      T value;
      std::memcpy(static_cast<void*>(&value), from.from(i).data, sizeof value);
      to[i] = static_cast<std::conditional_t<std::is_arithmetic_v<T>, double, float>>(value);
      if constexpr (std::is_integral_v<T> && sizeof(T) == 8) {
        is_exact = is_exact && std::abs(to[i]) <= 0x1p53 && static_cast<T>(to[i]) == value;
      }
    }
  });
  return is_exact;
}

std::size_t store_values(std::span<const double> from, Strided to) {
  std::size_t count = 0;
  visit_real(to.dtype, [&]<class T>() {
    const auto fits = [](double value) {
      if constexpr (std::is_integral_v<T>) {
        constexpr auto kLeast = static_cast<double>(std::numeric_limits<T>::min());
        constexpr double kBeyond =
            2 * static_cast<double>((std::numeric_limits<T>::max() >> 1) + 1);
        return value >= kLeast && value < kBeyond &&
               static_cast<double>(static_cast<T>(value)) == value;
      }
      return true;
    };
    std::size_t i = 0;
    for (; i < from.size() && fits(from[i]); ++i) {
      const auto value = static_cast<T>(from[i]);
      std::memcpy(to.from(i).data, &value, sizeof value);
    }
    count = i;
  });
  return count;
}

}  // namespace voxlace::io
