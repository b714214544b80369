#include "io/points/records.h"

#include <cmath>
#include <utility>

#include "voxlace/size_limits.h"

namespace voxlace::io {
namespace {

void read_column(Strided stored, const Column& column, Strided target, std::span<double> scratch) {
  const std::int64_t rows = std::ssize(scratch);
  if (column.bits > 0) {
    const int mask = (1 << column.bits) - 1;
    const int shift = column.shift;
    for (std::int64_t i = 0; i < rows; ++i) {
      *target.from(i).data = static_cast<char>(*stored.from(i).data >> shift & mask);
    }
  } else if (column.scaling || column.no_data) {
    load_values(stored, scratch);
    if (column.scaling) {
      const auto [scale, offset] = *column.scaling;
      for (double& value : scratch) value = value * scale + offset;
    }
    for (std::int64_t i = 0; column.no_data && i < rows; ++i) {
      if (std::memcmp(stored.from(i).data, &*column.no_data, size_of(column.stored)) == 0)
        scratch[i] = std::numeric_limits<double>::quiet_NaN();
    }
    store_values(scratch, target);
  } else {
    copy_values(stored, target, rows);
    if (column.big_endian) reverse_bytes(target, rows);
  }
}

/// Whether the targets are one array whose rows are the records, byte for byte.
bool is_verbatim(const RecordLayout& layout, std::span<const Strided> targets) {
  std::size_t offset = 0;
  for (std::size_t i = 0; i < targets.size(); ++i) {
    const Column& column = layout.columns[i];
    if (column.bits > 0 || column.scaling || column.no_data || column.big_endian) return false;
    if (column.offset != offset || std::cmp_not_equal(targets[i].step, layout.size)) return false;
    if (targets[i].data != targets[0].data + offset) return false;
    offset += size_of(column.stored);
  }
  return !targets.empty() && offset == layout.size;
}

}  // namespace

Column& RecordLayout::add(std::string name, DType stored, bool big_endian) {
  columns.push_back({std::move(name), stored, size, big_endian});
  size += size_of(stored);
  return columns.back();
}

std::int64_t RecordLayout::block_rows() const {
  return std::max<std::int64_t>(1, kBlockBytes / std::max<std::size_t>(size, 1));
}

void read_records(Input& input, const RecordLayout& layout, std::span<const Strided> targets,
                  std::int64_t rows) {
  const bool copies = is_verbatim(layout, targets.first(layout.columns.size()));
  std::vector<double> scratch;
  for (std::int64_t first = 0; first < rows; first += std::ssize(scratch)) {
    scratch.resize(std::min(layout.block_rows(), rows - first));
    char* const records = const_cast<char*>(input.take(scratch.size() * layout.size).data());
    if (copies) {
      std::memcpy(targets[0].from(first).data, records, scratch.size() * layout.size);
      continue;
    }
    for (std::size_t i = 0; i < layout.columns.size(); ++i) {
      const Column& column = layout.columns[i];
      read_column(
          {records + column.offset, static_cast<std::ptrdiff_t>(layout.size), column.stored},
          column, targets[i].from(first), scratch);
    }
  }
}

std::optional<double> store_column(Strided values, const Column& column, std::span<char> records,
                                   std::size_t record_size) {
  const std::size_t rows = records.size() / record_size;
  const Strided stored{records.data() + column.offset, static_cast<std::ptrdiff_t>(record_size),
                       column.stored};
  if (values.dtype == column.stored && column.bits == 0 && !column.scaling && !column.no_data) {
    copy_values(values, stored, rows);
    return {};
  }
  std::vector<double> numbers(rows);
  if (!load_values(values, numbers)) {
    return std::ranges::max(numbers, {}, [](double number) { return std::abs(number); });
  }
  if (column.bits > 0) {
    for (std::size_t i = 0; i < rows; ++i) {
      const double number = numbers[i];
      if (!(number >= 0 && number < (1 << column.bits))) return number;
      const auto bits = static_cast<int>(number);
      if (bits != number) return number;
      *stored.from(i).data = static_cast<char>(*stored.from(i).data | bits << column.shift);
    }
    return {};
  }
  if (column.scaling) {
    const auto [scale, offset] = *column.scaling;
    for (double& number : numbers) number = (number - offset) / scale;
    if (is_integer(column.stored)) {
      for (double& number : numbers) number = std::rint(number);
    }
  }
  std::vector<std::size_t> holes;
  for (std::size_t i = 0; column.no_data && i < rows; ++i) {
    if (!std::isnan(numbers[i])) continue;
    holes.push_back(i);
    numbers[i] = 0;
  }
  const std::size_t count = store_values(numbers, stored);
  for (const std::size_t i : holes) {
    std::memcpy(stored.from(i).data, &*column.no_data, size_of(column.stored));
  }
  if (count == rows) return {};
  load_values(values.from(count), std::span(numbers).first(1));
  return numbers[0];
}

bool holds(const Column& column, Strided values, std::int64_t rows) {
  Column alone = column;
  alone.offset = 0;
  constexpr std::int64_t kRows = 4096;
  const std::size_t size = size_of(column.stored);
  std::string scratch;
  for (std::int64_t first = 0; first < rows; first += kRows) {
    scratch.resize(std::min(kRows, rows - first) * size);
    if (store_column(values.from(first), alone, scratch, size)) return false;
  }
  return true;
}

DType text_dtype(const Column& column) {
  return column.stored == DType::float32 && axis_named(column.name) ? DType::float64
                                                                    : column.stored;
}

bool store_word(std::string_view word, DType declared, Strided target) {
  const auto store = [&](auto value) {
    std::memcpy(target.data, &value, sizeof value);
    return true;
  };
  if (declared == DType::int64 || declared == DType::uint64) {
    std::uint64_t wide = 0;
    const auto [end, error] = std::from_chars(word.begin(), word.end(), wide);
    if (declared == DType::uint64 && error == std::errc() && end == word.end()) return store(wide);
    if (const auto integer = parse_integer(word); integer && declared == DType::int64) {
      return store(*integer);
    }
  }
  const std::optional<double> real = parse_real(word);
  if (!real) return false;
  if (target.dtype == DType::float32) return store(static_cast<float>(*real));
  if (target.dtype == DType::float64) {
    const bool is_rounded = declared == DType::float32 && std::abs(*real) < kFarFromOrigin;
    return store(is_rounded ? double{static_cast<float>(*real)} : *real);
  }
  return store_values({&*real, 1}, target) == 1;  // "255.0" is an integer too
}

void append_word(std::string& text, std::string_view bytes, DType dtype) {
  const auto append = [&]<class T>() { append_number(text, value_at<T>(bytes, 0)); };
  is_float(dtype) ? visit_among<float, double>(dtype, append) : visit_integer(dtype, append);
}

std::string value_name(const std::string& name, std::int64_t index) {
  return name + '_' + std::to_string(index);
}

std::string column_name(std::int64_t index) {
  return index < 3 ? std::string(1, static_cast<char>('x' + index))
                   : "column" + std::to_string(index);
}

std::vector<std::string> given_names(const Origin& origin, std::vector<std::string> names,
                                     std::size_t width) {
  if (names.size() > width) {
    origin.refuse("--fields names ", names.size(), " columns, but the file has ", width);
  }
  std::ranges::replace(names, std::string("_"), std::string());
  while (names.size() < width) names.push_back("column" + std::to_string(names.size()));
  return names;
}

std::optional<int> axis_named(std::string_view name) {
  const std::size_t found = std::string_view("xyzXYZ").find(name);
  if (name.size() != 1 || found == std::string_view::npos) return {};
  return found % 3;
}

void check_point_count(const Origin& origin, std::uint64_t points) {
  origin.check_limit(points, "points", "kMaxRows", kMaxRows);
}

void check_field_count(const Origin& origin, std::uint64_t fields) {
  origin.check_limit(fields, "fields", "kMaxFields", kMaxFields);
}

}  // namespace voxlace::io
