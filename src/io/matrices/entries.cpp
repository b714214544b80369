#include "io/matrices/entries.h"

#include <numeric>
#include <utility>

#include "io/compression.h"
#include "io/values.h"
#include "voxlace/context.h"
#include "voxlace/size_limits.h"

namespace voxlace::io {
namespace {

using Entry = Entries::Entry;

constexpr auto place_of = [](const Entry& entry) { return std::pair(entry.row, entry.col); };

/// Files mostly list columns in turn, so that one pass by rows leaves nothing to sort.
void group_by_row(std::vector<Entry>& list, std::int64_t rows) {
  std::vector<std::size_t> starts(rows + 1);
  for (const Entry& entry : list) ++starts[entry.row + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<Entry> grouped(list.size());
  for (const Entry& entry : list) grouped[starts[entry.row]++] = entry;
  list = std::move(grouped);
}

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

void Entries::reserve(const File& file, std::uint64_t count) {
  constexpr std::uint64_t kUsualBytes = 16;
  checked_entries(file, count);
  check_expansion(file, count * kUsualBytes);
  list.reserve(count);
}

void Entries::merge() {
  if (!std::ranges::is_sorted(list, {}, place_of)) {
    const bool is_grouped = rows <= 4 * std::ssize(list);
    if (is_grouped) group_by_row(list, rows);
    for (auto begin = list.begin(), end = begin; begin != list.end(); begin = end) {
      end = std::find_if(begin, list.end(),
                         [&](const Entry& e) { return is_grouped && e.row != begin->row; });
      if (!std::ranges::is_sorted(begin, end, {}, place_of))
        std::ranges::stable_sort(begin, end, {}, place_of);
    }
  }
  std::size_t kept = 0;
  for (const Entry& entry : list) {
    if (kept > 0 && place_of(list[kept - 1]) == place_of(entry)) {
      list[kept - 1].value += entry.value;
    } else {
      list[kept++] = entry;
    }
  }
  list.resize(kept);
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

std::vector<std::complex<double>> complex_values(const Array& array) {
  const Array flat = packed(Context(), array);
  std::vector<std::complex<double>> values(flat.size());
  std::vector<double> parts(flat.size());
  for (int part = 0; !values.empty() && part <= int{is_complex(flat.dtype())}; ++part) {
    load_values(part_of(flat, part), parts);
    for (std::size_t i = 0; i < parts.size(); ++i)
      part == 0 ? values[i].real(parts[i]) : values[i].imag(parts[i]);
  }
  return values;
}

std::vector<std::int64_t> integer_values(const Array& array) {
  const Array flat = packed(Context(), array);
  std::vector<std::int64_t> values;
  visit_integer(flat.dtype(),
                [&]<class T>() { values.assign(flat.data<T>(), flat.data<T>() + flat.size()); });
  return values;
}

}  // namespace voxlace::io
