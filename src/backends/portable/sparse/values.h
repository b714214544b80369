#pragma once

#include <cstdint>

#include "backends/portable/rows.h"
#include "backends/portable/sparse/entries.h"
#include "core/complex.h"

namespace voxlace::portable {

template <class T>
struct FillValues {
  T value;
  T* out;

  VOXLACE_HD void operator()(std::int64_t i) const { out[i] = value; }
};

/// Sets every bit, which is NaN in each float type. Few threads share the words, since there is
/// seldom anything to write.
struct SpoilValues {
  static constexpr std::int64_t kThreads = 1024;

  const std::int32_t* fault;
  std::int64_t size;
  std::uint16_t* words;

  VOXLACE_HD void operator()(std::int64_t thread) const {
    if (*fault == 0) return;
    for (std::int64_t i = thread; i < size; i += kThreads) words[i] = 0xffff;
  }
};

/// Values moved between a (B, count) array and a (B, size) one, by an index of `count` entries.
template <class T>
struct IndexedValues {
  const std::int32_t* index;
  std::int64_t count;
  std::int64_t size;
  const T* values;
  T* out;

  [[nodiscard]] VOXLACE_HD bool is_in_range(std::int64_t i) const {
    return index[i] >= 0 && index[i] < size;
  }
};

template <class T>
struct TakeValues : IndexedValues<T> {
  VOXLACE_HD void operator()(std::int64_t item, std::int64_t first, std::int64_t last) const {
    const T* from = this->values + item * this->size;
    T* to = this->out + item * this->count;
    for (std::int64_t i = first; i < last; ++i)
      to[i] = this->is_in_range(i) ? from[this->index[i]] : T{};
  }
};

template <class T>
struct PlaceValues : IndexedValues<T> {
  VOXLACE_HD void operator()(std::int64_t item, std::int64_t first, std::int64_t last) const {
    const T* from = this->values + item * this->count;
    T* to = this->out + item * this->size;
    for (std::int64_t i = first; i < last; ++i) {
      if (this->is_in_range(i)) to[this->index[i]] = from[i];
    }
  }
};

/// `index` lists the positions of each group in turn.
template <class T>
struct SumValues : IndexedValues<T> {
  const std::int32_t* starts;

  VOXLACE_HD void operator()(std::int64_t item, std::int64_t first, std::int64_t last) const {
    const T* from = this->values + item * this->count;
    for (std::int64_t group = first; group < last; ++group) {
      Accumulator<T> sum{};
      for (std::int32_t i = starts[group]; i < starts[group + 1]; ++i) sum += from[this->index[i]];
      this->out[item * this->size + group] = rounded<T>(sum);
    }
  }
};

/// A thread has a whole row, so duplicates add up in their order.
template <class T>
struct Densify {
  Entries entries;
  std::int64_t height;
  std::int64_t width;
  const T* values;
  T* dense;

  VOXLACE_HD void operator()(std::int64_t dense_row) const {
    const std::int64_t row = dense_row % entries.height;
    const T* from = values + dense_row / entries.height * entries.nnz;
    const std::int64_t offset = (dense_row - row / height) * width;
    for (std::int64_t at = entries.rows[row]; at < entries.rows[row + 1]; ++at)
      dense[offset + entries.cols[at]] += from[at];
  }
};

template <class T>
struct ValuesAt {
  std::int64_t height;
  std::int64_t width;
  const T* dense;
  std::int64_t item_step;
  std::int64_t row_step;
  std::int64_t col_step;
  T* out;

  VOXLACE_HD void operator()(std::int64_t at, const Entry& entry) const {
    if (!entry.is_stored) {
      out[at] = T{};
      return;
    }
    const std::int64_t block = entry.row < height ? 0 : entry.row / height;
    out[at] = dense[(entry.item + block) * item_step + (entry.row - block * height) * row_step +
                    (entry.col - block * width) * col_step];
  }
};

template <class Executor>
struct EntryValues final : EntryKernels {
  void fill(const Context& ctx, std::int64_t value, const Array& out) const override {
    const auto run = [&]<class T>() {
      Executor::for_each(ctx, out.size(), FillValues<T>{rounded<T>(value), out.data<T>()});
    };
    if (is_integer(out.dtype())) return visit_among<std::int32_t, std::int64_t>(out.dtype(), run);
    visit_float_or_complex(out.dtype(), run);
  }

  void spoil(const Context& ctx, const Array& faults, const Array& out) const override {
    Executor::for_each(
        ctx, SpoilValues::kThreads,
        SpoilValues{faults.data<std::int32_t>(), static_cast<std::int64_t>(out.bytes() / 2),
                    static_cast<std::uint16_t*>(out.address())});
  }

  void take(const Context& ctx, const Array& index, const Array& values,
            const Array& out) const override {
    visit_float_or_complex(values.dtype(), [&]<class T>() {
      Executor::for_each_span(ctx, out.rows(), out.cols(),
                              TakeValues<T>{{index.data<std::int32_t>(), out.cols(), values.cols(),
                                             values.data<T>(), out.data<T>()}});
    });
  }

  void sum(const Context& ctx, const Array& index, const Array& values, bool is_distinct,
           const Array& out) const override {
    visit_float_or_complex(values.dtype(), [&]<class T>() {
      IndexedValues<T> moved{index.data<std::int32_t>(), values.cols(), out.cols(),
                             values.data<T>(), out.data<T>()};
      if (is_distinct)
        return Executor::for_each_span(ctx, out.rows(), moved.count, PlaceValues<T>{moved});
      const Groups groups = Executor::group_entries(ctx, index, moved.size);
      moved.index = groups.entries.data<std::int32_t>();
      Executor::for_each_span(ctx, out.rows(), moved.size,
                              SumValues<T>{moved, groups.starts.data<std::int32_t>()});
    });
  }

  void densify(const Context& ctx, const CompressedRows& pattern, const Array& values,
               const Array& dense) const override {
    const Shape& shape = dense.shape();
    visit_among<float, double, Complex<float>, Complex<double>>(values.dtype(), [&]<class T>() {
      Executor::for_each(
          ctx, shape[0] * shape[1],
          Densify<T>{Entries(pattern), shape[1], shape[2], values.data<T>(), dense.data<T>()});
    });
  }

  void values_at(const Context& ctx, const CompressedRows& pattern, const Array& dense,
                 const Array& out) const override {
    const Shape& steps = dense.strides();
    visit_float_or_complex(dense.dtype(), [&]<class T>() {
      for_each_entry<Executor>(ctx, Entries(pattern),
                               ValuesAt<T>{dense.shape()[1], dense.shape()[2], dense.data<T>(),
                                           steps[0], steps[1], steps[2], out.data<T>()},
                               out.rows());
    });
  }
};

}  // namespace voxlace::portable
