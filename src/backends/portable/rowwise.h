#pragma once

#include <cstdint>

#include "backends/portable/epilogue.h"
#include "backends/portable/features.h"
#include "backends/portable/norms.h"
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

  VOXLACE_HD void operator()(std::int64_t row, std::int64_t first, std::int64_t last) const {
    const bool is_real = cells[row].is_present();
    const bool is_missing = index[row] < 0 && is_real;
    for (std::int64_t at = row * channels + first; at < row * channels + last; ++at)
      out[at] = is_missing ? fill : rows[at];
  }
};

template <class Real>
VOXLACE_HD Real combined(BinaryOp op, Real lhs, Real rhs) {
  switch (op) {
    case BinaryOp::add:
      return lhs + rhs;
    case BinaryOp::sub:
      return lhs - rhs;
    case BinaryOp::mul:
      return lhs * rhs;
    case BinaryOp::maximum:
      return beats(rhs, lhs) ? rhs : lhs;
    case BinaryOp::minimum:
      break;
  }
  return beats(-rhs, -lhs) ? rhs : lhs;
}

template <class T>
struct Combine {
  BinaryOp op;
  const T* lhs;
  const T* rhs;
  T* out;

  VOXLACE_HD void operator()(std::int64_t at) const {
    out[at] = rounded<T>(combined<Accumulator<T>>(op, lhs[at], rhs[at]));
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
      Executor::for_each(ctx, out.size(),
                         Combine<T>{op, lhs.data<T>(), rhs.data<T>(), out.data<T>()});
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
      normalize_as<T, typename Executor::template Sum<T>>(ctx, kind, feats, wide, active_rows, out);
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
  static void normalize_as(const Context& ctx, NormKind kind, const Array& feats, const Norm& norm,
                           const Array& active_rows, const Array& out) {
    using Given = Accumulator<T>;
    const bool by_row = kind != NormKind::batch;
    const std::int64_t count = by_row ? feats.rows() : feats.cols();
    const Array moments = ctx.empty({3, count}, dtype_of<Sum>());
    Sum* pivots = moments.data<Sum>();
    Sum* offsets = pivots + count;
    Sum* scales = offsets + count;
    if (by_row) {
      Executor::for_each(ctx, count,
                         RowMoments<T, Sum>{feats.data<T>(), feats.cols(), kind == NormKind::layer,
                                            static_cast<Sum>(norm.eps), pivots, offsets, scales});
    } else {
      const ActiveRows active{active_rows.data<std::int32_t>(), feats.rows()};
      const Array mean = average<T>(ctx, feats, active, {});
      const Array var = norm.var.defined() ? Array() : average<T>(ctx, feats, active, mean);
      Executor::for_each(ctx, count,
                         ChannelMoments<Given, Sum>{norm.mean.data<Given>(), norm.var.data<Given>(),
                                                    mean.data<double>(), var.data<double>(),
                                                    norm.eps, pivots, offsets, scales});
    }
    Executor::for_each_span(
        ctx, feats.rows(), feats.cols(),
        ApplyNorm<T, Sum>{feats.data<T>(), feats.cols(), by_row, pivots, offsets, scales,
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
