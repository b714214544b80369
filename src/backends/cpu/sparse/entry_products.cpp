#include "backends/cpu/sparse/entry_products.h"

#include <bit>
#include <numeric>
#include <vector>

#include "backends/cpu/scratch.h"
#include "backends/cpu/sparse/index_microkernels.h"
#include "core/arithmetic.h"
#include "core/complex.h"
#include "core/interrupt.h"
#include "core/parallel.h"

namespace voxlace::cpu {
namespace {

using Block = EntryReader::Block;

/// The least work in a task.
constexpr std::int64_t kGrain = 1 << 15;
constexpr std::int64_t kMostParts = 16;

/// An entry outside the bounds of its part.
struct Stray {
  std::int32_t position;
  std::int32_t row;
  std::int32_t col;
};

[[gnu::cold, gnu::noinline]] void put_aside(std::vector<Stray>& strays, std::int64_t position,
                                            std::int32_t row, std::int64_t col) {
  strays.push_back({static_cast<std::int32_t>(position), row, static_cast<std::int32_t>(col)});
}

/// A run of entries, which has sums of its own for the rows within its bounds.
struct Part {
  std::int64_t first;
  std::int64_t last;
  IndexBounds rows;
  std::vector<Stray> strays{};

  [[nodiscard]] std::int64_t height() const { return rows.greatest - rows.least + 1; }
};

std::int64_t total_height(std::span<const Part> parts) {
  return std::transform_reduce(parts.begin(), parts.end(), std::int64_t{0}, std::plus(),
                               [](const Part& part) { return part.height(); });
}

/// A guess from a few stretches of the entries, since reading all costs a quarter of a product.
IndexBounds likely_rows(const EntryReader& entries, std::int64_t first, std::int64_t last) {
  constexpr std::int64_t kStretches = 8;
  constexpr std::int64_t kLength = 256;
  EntryReader::Buffer buffer;
  IndexBounds rows;
  for (std::int64_t i = 0; i < kStretches; ++i) {
    const std::int64_t at = first + i * (last - first - kLength) / (kStretches - 1);
    rows.include(bounds_of(entries.rows(at, at + kLength, buffer)));
  }
  return rows;
}

/// As many parts as leave their sums a small share of the work, whatever the number of threads.
/// Those of a banded matrix hardly overlap, so it gets the most.
std::vector<Part> parts_of(const EntryReader& entries, std::int64_t height) {
  const std::int64_t count = entries.count();
  const std::int64_t most_height = height + std::min(count / 3, std::max(height, count / 8));
  const auto size = static_cast<std::int64_t>(
      std::bit_floor<std::uint64_t>(std::min(count / kGrain, kMostParts)));
  std::vector<Part> parts;
  for (std::int64_t i = 0; size > 1 && i < size; ++i) {
    const std::int64_t first = i * count / size;
    const std::int64_t last = (i + 1) * count / size;
    parts.push_back({first, last, likely_rows(entries, first, last)});
  }
  while (total_height(parts) > most_height) {
    for (std::size_t i = 0; i < parts.size() / 2; ++i) {
      parts[i] = {parts[2 * i].first, parts[2 * i + 1].last, parts[2 * i].rows};
      parts[i].rows.include(parts[2 * i + 1].rows);
    }
    parts.resize(parts.size() / 2);
  }
  if (parts.size() > 1) return parts;
  return {{0, count, {0, static_cast<std::int32_t>(height - 1)}}};
}

template <class T>
struct Operands {
  const T* values;
  const T* x;
  std::int64_t depth;

  void add_term(std::int64_t position, std::int64_t col, T* __restrict sums) const {
    const T value = values[position];
    for (std::int64_t k = 0; k < depth; ++k) sums[k] += value * x[col * depth + k];
  }
};

/// A part's sums for a vector. It is passed by value, so that its fields stay in registers.
template <class T>
struct VectorSums {
  T* sums;
  std::int32_t top;
  std::uint32_t height;
  std::vector<Stray>* strays;

  void add(std::int64_t position, std::int32_t row, std::int64_t col, T term) const {
    const auto place = static_cast<std::uint32_t>(row - top);
    if (place < height) [[likely]] {
      sums[place] += term;
    } else {
      put_aside(*strays, position, row, col);
    }
  }
};

template <class T>
void add_columns(EntryReader::Columns columns, std::int64_t at, std::int64_t last,
                 const Operands<T> in, const VectorSums<T> out) {
  constexpr std::int64_t kFetchAhead = 256;
  std::int64_t col = std::ranges::upper_bound(columns.starts, at) - columns.starts.begin() - 1;
  for (; at < last; ++col) {
    __builtin_prefetch(in.values + at + kFetchAhead);
    __builtin_prefetch(columns.rows + at + kFetchAhead);
    const T factor = in.x[col];
    for (const std::int64_t end = std::min<std::int64_t>(columns.starts[col + 1], last); at < end;
         ++at) {
      out.add(at, columns.rows[at], col, in.values[at] * factor);
    }
  }
}

template <class T>
void add_block(std::int64_t at, Block rows, Block cols, const Operands<T> in,
               const VectorSums<T> out) {
  for (std::size_t i = 0; i < rows.size(); ++i)
    out.add(at + i, rows[i], cols[i], in.values[at + i] * in.x[cols[i]]);
}

template <class T>
void sum_part(const EntryReader& entries, const Operands<T>& in, Part& part, T* sums) {
  std::fill_n(sums, part.height() * in.depth, T{});
  const VectorSums<T> out{sums, part.rows.least, static_cast<std::uint32_t>(part.height()),
                          &part.strays};
  if (const auto columns = entries.columns(); columns && in.depth == 1)
    return add_columns(*columns, part.first, part.last, in, out);
  entries.for_each_block(part.first, part.last, [&](std::int64_t at, Block rows, Block cols) {
    check_interrupt();
    if (in.depth == 1) return add_block(at, rows, cols, in, out);
    for (std::size_t i = 0; i < rows.size(); ++i) {
      if (rows[i] < part.rows.least || rows[i] > part.rows.greatest) {
        put_aside(part.strays, at + i, rows[i], cols[i]);
      } else {
        in.add_term(at + i, cols[i], sums + (rows[i] - part.rows.least) * in.depth);
      }
    }
  });
}

template <class T>
void multiply_parts(const Context& ctx, const EntryReader& entries, const Operands<T>& operands,
                    const Array& out) {
  const std::int64_t depth = operands.depth;
  T* totals = out.data<T>();
  std::vector<Part> parts = parts_of(entries, out.rows());
  if (parts.size() == 1) return sum_part(entries, operands, parts[0], totals);

  const Scratch<T> sums(ctx, total_height(parts) * depth);
  parallel_tasks(std::ssize(parts), get_num_threads(), [&](std::int64_t i, int /*thread*/) {
    sum_part(entries, operands, parts[i],
             sums.data() + total_height(std::span(parts).first(i)) * depth);
  });
  parallel_for(out.size(), kGrain, [&](std::int64_t first, std::int64_t last) {
    std::fill(totals + first, totals + last, T{});
    const T* own = sums.data();
    for (const Part& part : parts) {
      const std::int64_t start = part.rows.least * depth;
      const std::int64_t end = std::min(last, start + part.height() * depth);
      for (std::int64_t at = std::max(first, start); at < end; ++at) totals[at] += own[at - start];
      own += part.height() * depth;
    }
  });
  for (const Part& part : parts) {
    for (const Stray& stray : part.strays)
      operands.add_term(stray.position, stray.col, totals + stray.row * depth);
  }
}

}  // namespace

void multiply_entries(const Context& ctx, const EntryReader& entries, const Array& values,
                      const Array& x, const Array& out) {
  visit_among<float, double, Complex<float>, Complex<double>>(out.dtype(), [&]<class T>() {
    multiply_parts<T>(ctx, entries, {values.data<T>(), x.data<T>(), out.cols()}, out);
  });
}

void sample_entries(const EntryReader& entries, const Array& x, const Array& y, const Array& out) {
  const std::int64_t depth = x.cols();
  visit_among<float, double, Complex<float>, Complex<double>>(out.dtype(), [&]<class T>() {
    T* samples = out.data<T>();
    parallel_for(entries.count(), kGrain, [&](std::int64_t first, std::int64_t last) {
      entries.for_each_block(first, last, [&](std::int64_t at, Block rows, Block cols) {
        for (std::size_t i = 0; i < rows.size(); ++i) {
          const T* left = x.data<T>() + rows[i] * depth;
          const T* right = y.data<T>() + cols[i] * depth;
          T sum{};
          for (std::int64_t k = 0; k < depth; ++k) sum += left[k] * right[k];
          samples[at + i] = sum;
        }
      });
    });
    std::fill(samples + entries.count(), samples + out.size(), T{});
  });
}

}  // namespace voxlace::cpu
