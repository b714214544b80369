#pragma once

#include <cstdint>

#include "backends/backend.h"
#include "backends/portable/codes.h"
#include "backends/portable/copy.h"
#include "backends/portable/edges.h"
#include "backends/portable/features.h"
#include "backends/portable/rows.h"
#include "voxlace/quantized.h"

// Kernels that are the same loop on every device are written once, as function objects, and run by
// the back end's executor:
//
//   for_each(ctx, count, f)             calls f(i)
//   for_each_span(ctx, rows, cols, f)   calls f(row, first column, last column), covering each once
//   for_each_row(ctx, rows, out, f)     calls f(row, team) in each thread of a team: see packs.h
//   exclusive_sum(ctx, counts)          in place, int64
//   group_entries(ctx, index, groups)   a stable sort of positions by their int32 value
//   Sum<T>                              the type that sums of T are kept in

namespace voxlace::portable {

template <class Executor>
struct Arrays final : ArrayKernels {
  void copy(const Context& ctx, const Array& source, const Array& target) const override {
    CopyShape shape(source, target);
    const auto run = [&]<class From, class To>() {
      Executor::for_each_span(ctx, shape.rows(), shape.cols(),
                              Copy<From, To>{static_cast<const From*>(source.address()),
                                             static_cast<To*>(target.address()), shape});
    };
    if (source.dtype() == target.dtype() && moves_whole(source) && moves_whole(target)) {
      visit_size(shape.widen(size_of(source.dtype()), source.address(), target.address()),
                 [&]<class T>() { run.template operator()<T, T>(); });
      return;
    }
    visit_float_or_complex(source.dtype(), [&]<class From>() {
      visit_float_or_complex(target.dtype(), [&]<class To>() {
        if constexpr (ComplexNumber<To> || !ComplexNumber<From>)
          run.template operator()<From, To>();
      });
    });
  }

  void elementwise(const Context& ctx, const Array& feats, const Elementwise& steps,
                   const Array& out) const override {
    visit_float(feats.dtype(), [&]<class T>() {
      using Factor = Accumulator<T>;
      Executor::for_each_span(
          ctx, out.rows(), out.cols(),
          ApplyElementwise<T, typename Executor::template Sum<T>>{
              feats.data<T>(), steps.scale.data<Factor>(), steps.shift.data<Factor>(),
              steps.residual.data<T>(), steps.activation, out.data<T>(), out.cols()});
    });
  }

  void relu_grad(const Context& ctx, const Array& result, const Array& grad,
                 const Array& out) const override {
    visit_float(out.dtype(), [&]<class T>() {
      using Bits =
          std::conditional_t<sizeof(T) == 2, std::uint16_t,
                             std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>>;
      Executor::for_each_span(
          ctx, out.rows(), out.cols(),
          PassWhereNonzero<Bits>{static_cast<const Bits*>(result.address()),
                                 static_cast<const Bits*>(grad.address()),
                                 static_cast<Bits*>(out.address()), out.cols()});
    });
  }

  void argmax(const Context& ctx, const Array& scores, const Array& rows,
              const Array& labels) const override {
    visit_float(scores.dtype(), [&]<class T>() {
      Executor::for_each(ctx, labels.rows(),
                         Argmax<T>{scores.data<T>(), scores.rows(), scores.cols(),
                                   rows.data<std::int32_t>(), labels.data<std::int32_t>()});
    });
  }

  void softmax(const Context& ctx, const Array& scores, const Array& out) const override {
    visit_float(scores.dtype(), [&]<class T>() {
      Executor::for_each_row(ctx, scores, out,
                             Softmax<T, typename Executor::template Sum<T>>{
                                 scores.data<T>(), out.data<T>(), out.cols()});
    });
  }

  void quantize(const Context& ctx, const Array& rows, const QuantizedWeight& out,
                const Array& is_spoilt) const override {
    visit_among<Float16, float>(out.scales.dtype(), [&]<class Scale>() {
      Executor::for_each(
          ctx, out.scales.size(),
          Quantize<Scale>{rows.data<float>(), static_cast<int>(out.in_channels),
                          static_cast<int>(out.bits), static_cast<int>(out.group_size),
                          static_cast<int>(out.scales.shape()[2]), out.weight.data<std::uint32_t>(),
                          out.scales.data<Scale>(), out.biases.data<Scale>(),
                          is_spoilt.data<std::int32_t>()});
    });
  }

  /// An `out` of two axes is one tap's (C_out, C_in), from arrays in that order too.
  void dequantize(const Context& ctx, const Array& words, const Array& scales, const Array& biases,
                  int bits, int group_size, const Array& out) const override {
    const auto by_rows = [&]<int Bits>() {
      Executor::for_each_span(
          ctx, out.rows(), out.cols(),
          DequantizeRows<Bits>{static_cast<const std::uint8_t*>(words.address()),
                               scales.data<float>(), biases.data<float>(), out.data<float>(),
                               out.cols(), group_size, scales.shape().back()});
    };
    if (out.rank() == 2)
      return bits == 8 ? by_rows.template operator()<8>() : by_rows.template operator()<4>();
    const auto extent = [](const Array& array, int axis) {
      return static_cast<int>(array.shape()[axis]);
    };
    Executor::for_each_span(
        ctx, out.rows() * out.cols(), extent(out, 2),
        Dequantize{words.data<std::uint32_t>(), scales.data<float>(), biases.data<float>(),
                   out.data<float>(), extent(out, 1), extent(out, 2), bits, extent(words, 1),
                   group_size, extent(scales, 1)});
  }

  void gather_rows(const Context& ctx, const RowMap& map, const Array& values,
                   const Array& out) const override {
    visit_float(values.dtype(), [&]<class T>() {
      Executor::for_each_span(
          ctx, out.rows(), out.cols(),
          GatherRows<T, typename Executor::template Sum<T>>{
              map.index.data<std::int32_t>(), map.weights.data<Accumulator<T>>(), map.index.cols(),
              map.source_rows, values.data<T>(), out.data<T>(), out.cols()});
    });
  }

  void reduce_rows(const Context& ctx, const RowMap& map, const Array& values, Reduction reduction,
                   const ReducedRows& out) const override {
    const Groups groups = Executor::group_entries(ctx, map.index, map.source_rows);
    visit_float(values.dtype(), [&]<class T>() {
      Executor::for_each_span(
          ctx, map.source_rows, values.cols(),
          ReduceRows<T, typename Executor::template Sum<T>>{
              groups.starts.data<std::int32_t>(), groups.entries.data<std::int32_t>(),
              map.weights.data<Accumulator<T>>(), static_cast<std::int32_t>(map.index.cols()),
              reduction, values.data<T>(), out.values.data<T>(), out.winners.data<std::int32_t>(),
              values.cols()});
    });
  }

  [[nodiscard]] KernelEdges list_edges(const Context& ctx, const Array& neighbors) const override {
    const std::int64_t rows = neighbors.rows();
    const Array starts = ctx.zeros({rows + 1}, DType::int64);
    const NeighborTable table{neighbors.data<std::int32_t>(),
                              static_cast<std::int32_t>(neighbors.cols())};
    Executor::for_each(ctx, rows, CountEdges{table, starts.data<std::int64_t>()});
    Executor::exclusive_sum(ctx, starts);
    const Shape shape{to_vector<std::int64_t>(ctx, starts.slice(0, rows, rows + 1))[0]};
    KernelEdges edges{ctx.empty(shape, DType::int32), ctx.empty(shape, DType::int32),
                      ctx.empty(shape, DType::int32)};
    Executor::for_each(
        ctx, rows,
        WriteEdges{table, starts.data<std::int64_t>(), edges.in_rows.data<std::int32_t>(),
                   edges.out_rows.data<std::int32_t>(), edges.kernel_ids.data<std::int32_t>()});
    return edges;
  }
};

}  // namespace voxlace::portable
