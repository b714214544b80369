#pragma once

#include <cstdint>
#include <type_traits>

#include "backends/portable/batched.h"
#include "backends/portable/sparse/entries.h"
#include "core/arithmetic.h"
#include "core/complex.h"

// Products as their definitions read, for every type: one sum for each value of the result.

namespace voxlace::portable {

template <class Sum, class T>
VOXLACE_HD Sum product_of(T left, T right) {
  return static_cast<Sum>(static_cast<Accumulator<T>>(left)) *
         static_cast<Sum>(static_cast<Accumulator<T>>(right));
}

template <class T, class Sum, class Out>
struct MultiplyRows {
  Entries entries;
  Batched<T> values;
  Batched<T> x;
  std::int64_t depth;
  Out* out;

  VOXLACE_HD void operator()(std::int64_t out_row, std::int64_t first, std::int64_t last) const {
    const std::int64_t item = out_row / entries.height;
    const std::int64_t row = out_row - item * entries.height;
    for (std::int64_t col = first; col < last; ++col) {
      Sum sum{};
      for (std::int64_t at = entries.rows[row]; at < entries.rows[row + 1]; ++at)
        sum += product_of<Sum>(values[item][at], x[item][entries.cols[at] * depth + col]);
      out[out_row * depth + col] = rounded<Out>(sum);
    }
  }
};

template <class T, class Sum, class Out>
struct SampleEntries {
  Batched<T> x;
  Batched<T> y;
  std::int64_t depth;
  Out* out;

  VOXLACE_HD void operator()(std::int64_t at, const Entry& entry) const {
    Sum sum{};
    for (std::int64_t i = 0; entry.is_stored && i < depth; ++i) {
      sum += product_of<Sum>(x[entry.item][entry.row * depth + i],
                             y[entry.item][entry.col * depth + i]);
    }
    out[at] = rounded<Out>(sum);
  }
};

template <class Executor>
struct Products : ProductKernels {
  [[nodiscard]] Array plan(const Context& /*ctx*/,
                           const CompressedRows& /*pattern*/) const override {
    return {};
  }

  void multiply(const Context& ctx, const CompressedRows& pattern, const Array& values,
                const Array& x, const Array& out) const override {
    const std::int64_t depth = x.shape()[2];
    visit_types(x, out, [&]<class T, class Sum, class Out>() {
      Executor::for_each_span(ctx, out.rows() * pattern.rows(), depth,
                              MultiplyRows<T, Sum, Out>{Entries(pattern), Batched<T>(values),
                                                        Batched<T>(x), depth, out.data<Out>()});
    });
  }

  void sample(const Context& ctx, const CompressedRows& pattern, const Array& x, const Array& y,
              const Array& out) const override {
    visit_types(x, out, [&]<class T, class Sum, class Out>() {
      for_each_entry<Executor>(
          ctx, Entries(pattern),
          SampleEntries<T, Sum, Out>{Batched<T>(x), Batched<T>(y), x.shape()[2], out.data<Out>()},
          out.rows());
    });
  }

 private:
  template <class T>
  struct SumOf {
    using Type = typename Executor::template Sum<T>;
  };
  template <class Real>
  struct SumOf<Complex<Real>> {
    using Type = Complex<typename SumOf<Real>::Type>;
  };

  template <class Visitor>
  static void visit_types(const Array& operand, const Array& out, const Visitor& visitor) {
    visit_float_or_complex(operand.dtype(), [&]<class T>() {
      visit_among<T, Accumulator<T>>(out.dtype(), [&]<class Out>() {
        visitor.template operator()<T, typename SumOf<T>::Type, Out>();
      });
    });
  }
};

}  // namespace voxlace::portable
