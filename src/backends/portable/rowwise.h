#pragma once

#include <cstdint>

#include "backends/portable/epilogue.h"
#include "backends/portable/features.h"
#include "backends/portable/norms.h"
#include "backends/portable/rows.h"
#include "backends/rowwise_kernels.h"

namespace voxlace::portable {

template <class T>
struct FillMissing {
  CellRows cells;
  const std::int32_t* index;
  const T* rows;
  T fill;
  T* out;
  std::int64_t channels;

  static constexpr int kWidth = 16 / sizeof(T);

  [[nodiscard]] std::uintptr_t addresses() const { return address_bits(rows, out); }

  template <int Width>
  VOXLACE_HD void pack(std::int64_t row, std::int64_t col) const {
    Pack<T, Width> values = load<Width>(rows + row * channels + col);
    if (index[row] < 0 && cells[row].is_present()) {
      for (T& value : values.at) value = fill;
    }
    store(out + row * channels + col, values);
  }
};

/// Leaves the results in `lhs`.
template <class Real, int Width>
VOXLACE_HD void combine_packs(BinaryOp op, Real (&lhs)[Width], const Real (&rhs)[Width]) {
  const auto map = [&](const auto& function) {
    VOXLACE_UNROLL
    for (int i = 0; i < Width; ++i) lhs[i] = function(lhs[i], rhs[i]);
  };
  switch (op) {
    case BinaryOp::add:
      return map([](Real a, Real b) { return a + b; });
    case BinaryOp::sub:
      return map([](Real a, Real b) { return a - b; });
    case BinaryOp::mul:
      return map([](Real a, Real b) { return a * b; });
    case BinaryOp::maximum:
      return map([](Real a, Real b) { return beats(b, a) ? b : a; });
    case BinaryOp::minimum:
      return map([](Real a, Real b) { return beats(-b, -a) ? b : a; });
  }
}

/// Over one long row.
template <class T>
struct Combine {
  BinaryOp op;
  const T* lhs;
  const T* rhs;
  T* out;

  static constexpr int kWidth = 16 / sizeof(T);

  [[nodiscard]] std::uintptr_t addresses() const { return address_bits(lhs, rhs, out); }

  template <int Width>
  VOXLACE_HD void pack(std::int64_t /*row*/, std::int64_t col) const {
    const Pack<T, Width> packs[] = {load<Width>(lhs + col), load<Width>(rhs + col)};
    Accumulator<T> left[Width];
    Accumulator<T> right[Width];
    for (int i = 0; i < Width; ++i) {
      left[i] = packs[0].at[i];
      right[i] = packs[1].at[i];
    }
    combine_packs(op, left, right);
    store_rounded<Width>(out + col, [&](int i) { return left[i]; });
  }
};

/// Of the results of two gathers, which are never stored.
template <class T>
struct CombineRows {
  BinaryOp op;
  GatherRows<T, Accumulator<T>> lhs;
  GatherRows<T, Accumulator<T>> rhs;
  T* out;

  static constexpr int kWidth = 16 / sizeof(T);

  [[nodiscard]] std::uintptr_t addresses() const {
    return address_bits(lhs.values, rhs.values, out);
  }

  template <int Width>
  VOXLACE_HD void pack(std::int64_t row, std::int64_t col) const {
    Accumulator<T> left[Width] = {};
    Accumulator<T> right[Width] = {};
    lhs.add_entry(row, col, left);
    rhs.add_entry(row, col, right);
    combine_packs(op, left, right);
    store_rounded<Width>(out + row * lhs.channels + col, [&](int i) { return left[i]; });
  }
};

/// See arrays.h for what an executor provides.
template <class Executor>
struct Rowwise : RowwiseKernels {
  void fill_missing(const Context& ctx, const Array& cells, const Array& index, const Array& rows,
                    double fill, const Array& out) const override {
    visit_float(rows.dtype(), [&]<class T>() {
      Executor::for_each_span(
          ctx, out.rows(), out.cols(),
          FillMissing<T>{CellRows(cells), index.data<std::int32_t>(), rows.data<T>(),
                         rounded<T>(fill), out.data<T>(), out.cols()});
    });
  }

  void combine(const Context& ctx, BinaryOp op, const Array& lhs, const Array& rhs,
               const Array& out) const override {
    visit_float(out.dtype(), [&]<class T>() {
      Executor::for_each_span(ctx, 1, out.size(),
                              Combine<T>{op, lhs.data<T>(), rhs.data<T>(), out.data<T>()});
    });
  }

  void combine_rows(const Context& ctx, BinaryOp op, const Array& lhs, const Array& lhs_index,
                    const Array& rhs, const Array& rhs_index, const Array& out) const override {
    visit_float(out.dtype(), [&]<class T>() {
      const auto gather = [&](const Array& values, const Array& index) {
        return GatherRows<T, Accumulator<T>>{
            index.data<std::int32_t>(), nullptr, 1,         values.rows(),
            values.data<T>(),           nullptr, out.cols()};
      };
      Executor::for_each_span(
          ctx, out.rows(), out.cols(),
          CombineRows<T>{op, gather(lhs, lhs_index), gather(rhs, rhs_index), out.data<T>()});
    });
  }

  void normalize(const Context& ctx, NormKind kind, const Array& feats, const Norm& norm,
                 const Array& active_rows, const Array& out) const override {
    if (norm.mean.defined() && norm.var.defined()) {
      const Array factors = empty_factors(ctx, feats.cols(), feats.dtype());
      norm_factors(ctx, norm, feats.dtype(), factors);
      return apply_epilogue(ctx, feats, {.norm = factors}, out);
    }
    const auto widened = [&](const Array& values) {
      return packed(ctx, values, accumulator_of(feats.dtype()));
    };
    const Norm wide{widened(norm.weight), widened(norm.bias), widened(norm.mean), widened(norm.var),
                    norm.eps};
    visit_float(feats.dtype(), [&]<class T>() {
      using Sum = typename Executor::template Sum<T>;
      if (kind == NormKind::batch)
        return normalize_channels<T, Sum>(ctx, feats, wide, active_rows, out);
      Executor::for_each_row(
          ctx, feats, out,
          NormalizeRow<T, Sum>{feats.data<T>(), feats.cols(), kind == NormKind::layer,
                               static_cast<Sum>(norm.eps), wide.weight.data<Accumulator<T>>(),
                               wide.bias.data<Accumulator<T>>(), out.data<T>()});
    });
  }

  void norm_factors(const Context& ctx, const Norm& norm, DType feature_dtype,
                    const Array& out) const override {
    const Norm readable = in_types_of(ctx, norm, feature_dtype);
    visit_float(feature_dtype, [&]<class T>() {
      Executor::for_each(ctx, out.strides()[0],
                         WriteFactors<T>{GivenStatistics<T>(readable), out.cols(),
                                         NormFactors<Accumulator<T>>::of(out)});
    });
  }

  void apply_epilogue(const Context& ctx, const Array& feats, const Epilogue& epilogue,
                      const Array& out) const override {
    visit_float(feats.dtype(), [&]<class T>() {
      Executor::for_each_span(
          ctx, out.rows(), out.cols(),
          ApplyEpilogue<T>{feats.data<T>(), NormFactors<Accumulator<T>>::of(epilogue.norm),
                           epilogue.residual.data<T>(), epilogue.relu, out.data<T>(), out.cols()});
    });
  }

 private:
  template <class T, class Sum>
  static void normalize_channels(const Context& ctx, const Array& feats, const Norm& norm,
                                 const Array& active_rows, const Array& out) {
    using Given = Accumulator<T>;
    const Array moments = ctx.empty({3, feats.cols()}, dtype_of<Sum>());
    Sum* pivots = moments.data<Sum>();
    Sum* offsets = pivots + feats.cols();
    Sum* scales = offsets + feats.cols();
    const ActiveRows active{active_rows.data<std::int32_t>(), feats.rows()};
    const Array mean = average<T>(ctx, feats, active, {});
    const Array var = norm.var.defined() ? Array() : average<T>(ctx, feats, active, mean);
    Executor::for_each(ctx, feats.cols(),
                       ChannelMoments<Given, Sum>{norm.mean.data<Given>(), norm.var.data<Given>(),
                                                  mean.data<double>(), var.data<double>(), norm.eps,
                                                  pivots, offsets, scales});
    Executor::for_each_span(
        ctx, feats.rows(), feats.cols(),
        ApplyNorm<T, Sum>{feats.data<T>(), feats.cols(), pivots, offsets, scales,
                          norm.weight.data<Given>(), norm.bias.data<Given>(), out.data<T>()});
  }

  /// float64 (C,): each channel's mean or, given `means`, its variance.
  template <class T>
  static Array average(const Context& ctx, const Array& feats, const ActiveRows& active,
                       const Array& means) {
    const std::int64_t blocks = ceil_div(feats.rows(), kNormBlockRows);
    const Array sums = ctx.empty({blocks, feats.cols()}, DType::float64);
    Array averages = ctx.empty({feats.cols()}, DType::float64);
    Executor::for_each_span(ctx, blocks, feats.cols(),
                            BlockSums<T>{feats.data<T>(), feats.cols(), active,
                                         means.data<double>(), sums.data<double>()});
    Executor::for_each(
        ctx, feats.cols(),
        AverageBlocks{sums.data<double>(), blocks, feats.cols(), active, averages.data<double>()});
    return averages;
  }
};

}  // namespace voxlace::portable
