#include "io/matrices/entries.h"

#include <functional>
#include <utility>

#include "io/compression.h"
#include "io/values.h"
#include "voxlace/context.h"
#include "voxlace/size_limits.h"

namespace voxlace::io {
namespace {

using Entry = Entries::Entry;

constexpr auto place_of = [](const Entry& entry) { return std::pair(entry.row, entry.col); };

/// Views the real or the imaginary parts of a packed array.
Strided part_of(const Array& array, int part) {
  const DType dtype = array.dtype();
  const DType real = !is_complex(dtype)          ? dtype
                     : dtype == DType::complex64 ? DType::float32
                                                 : DType::float64;
  return {static_cast<char*>(array.address()) + part * size_of(real),
          static_cast<std::ptrdiff_t>(size_of(dtype)), real};
}

}  // namespace

std::int64_t checked_entries(const Origin& origin, std::int64_t count, std::int64_t times) {
  if (times > 0 && count > kMaxRows / times) {
    origin.refuse(count, times == 1 ? "" : " times " + std::to_string(times),
                  " entries are beyond kMaxRows, ", kMaxRows);
  }
  return count * times;
}

void check_capacity(const File& file, std::int64_t count) {
  constexpr std::uint64_t kUsualBytes = 16;
  check_expansion(file, checked_entries(file, count) * kUsualBytes);
}

void Entries::append(const COO& matrix) {
  const std::vector<std::int64_t> row_of = integer_values(matrix.rows());
  const std::vector<std::int64_t> col_of = integer_values(matrix.cols());
  const Numbers numbers(matrix.values());
  const std::int64_t count =
      matrix.active_nnz().defined() ? integer_values(matrix.active_nnz())[0] : matrix.nnz();
  list.reserve(list.size() + count);
  for (std::int64_t i = 0; i < count; ++i) list.push_back({row_of[i], col_of[i], numbers[i]});
}

void Entries::merge() {
  if (std::ranges::adjacent_find(list, std::greater_equal(), place_of) == list.end()) return;
  Triplets triplets({rows, cols}, in_double(dtype), std::ssize(list));
  for (const Entry& entry : list) triplets.add(entry);
  list.clear();
  append(triplets.merged());
}

void Entries::transpose() {
  std::swap(rows, cols);
  for (Entry& entry : list) std::swap(entry.row, entry.col);
  merge();
}

std::complex<double> Entries::at(std::int64_t row, std::int64_t col) const {
  const auto found = std::ranges::lower_bound(list, std::pair(row, col), {}, place_of);
  return found != list.end() && place_of(*found) == std::pair(row, col) ? found->value : 0.0;
}

Array Entries::values() const {
  Array array = Context().empty({std::ssize(list)}, dtype);
  std::vector<double> parts(list.size());
  for (int part = 0; !list.empty() && part <= int{is_complex(dtype)}; ++part) {
    std::ranges::transform(list, parts.begin(), [&](const Entry& e) {
      return part == 0 ? e.value.real() : e.value.imag();
    });
    store_values(parts, part_of(array, part));
  }
  return array;
}

Array Entries::indices(std::int64_t Entry::* which) const {
  std::vector<std::int64_t> numbers(list.size());
  std::ranges::transform(list, numbers.begin(), which);
  return as_indices(numbers);
}

Array Entries::as_indices(const std::vector<std::int64_t>& numbers) const {
  const bool is_narrow = std::in_range<std::int32_t>(std::max({rows, cols, std::ssize(list)}));
  Array array = Context().empty({std::ssize(numbers)}, is_narrow ? DType::int32 : DType::int64);
  visit_among<std::int32_t, std::int64_t>(
      array.dtype(), [&]<class T>() { std::ranges::copy(numbers, array.data<T>()); });
  return array;
}

Numbers::Numbers(const Array& array) {
  if (!is_integer(array.dtype())) {
    wide_ = packed(Context(), array, in_double(array.dtype()));
    return;
  }
  const Array flat = packed(Context(), array);
  wide_ = Context().empty(array.shape(), DType::float64);
  load_values(part_of(flat, 0), wide_.span<double>());
}

std::vector<std::int64_t> integer_values(const Array& array) {
  const Array flat = packed(Context(), array);
  std::vector<std::int64_t> values;
  visit_integer(flat.dtype(),
                [&]<class T>() { values.assign(flat.data<T>(), flat.data<T>() + flat.size()); });
  return values;
}

}  // namespace voxlace::io
