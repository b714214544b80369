#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "backends/portable/array_math/indexing.h"
#include "backends/portable/array_math/map.h"
#include "backends/portable/array_math/reductions.h"
#include "backends/portable/rows.h"

// Beside what portable/arrays.h lists, the executor has:
//
//   kTile                                 the elements that a thread takes at once: 1 on a GPU
//   for_each_range(ctx, count, cost, f)   calls f(first, last), covering each once. An item takes
//                                         about `cost` steps
//   sort_rows(ctx, keys, bits, out)       a stable argsort of each row of uint64 keys
//
// One whose tiles are larger also has `for_each_share` and `vector_function`: see
// cpu/array_math.cpp.

namespace voxlace::portable {

template <class Executor>
class ArrayMath : public ArrayMathKernels {
 public:
  void map(const Context& ctx, Function function, DType dtype, std::span<const Array> operands,
           const Array& out) const override {
    visit_number(dtype, [&]<class T>() {
      Map<T, kTile> kernel;  // Its tables are too large to clear.
      kernel.function = function;
      kernel.arity = static_cast<int>(operands.size());
      for (int i = 0; i < kernel.arity; ++i) kernel.readers[i].open(operands[i], out);
      kernel.out = out.address();
      kernel.out_dtype = out.dtype();
      kernel.shortcut = nullptr;
      if constexpr (kTile > 1) {
        kernel.shortcut = Executor::vector_function(function);
        using Blocks = InBlocks<Map<T, kTile>>;
        if (const auto [rows, cols] = kernel.readers[0].transposition();
            rows >= kWideSpan && cols > kTile) {
          const Blocks blocks{kernel, rows, cols};
          return Executor::for_each_range(ctx,
                                          out.size() / (rows * cols) * blocks.down * blocks.across,
                                          Blocks::kSide * Blocks::kSide, blocks);
        }
      } else if (const MapPacks<T> packs{kernel}; packs.suits(out)) {
        return Executor::for_each(ctx, out.size() / packs.kWidth, packs);
      }
      Executor::for_each_range(ctx, out.size(), 1, kernel);
    });
  }

  void arange(const Context& ctx, const Array& out) const override {
    Executor::for_each(ctx, out.size(), Arange{out.data<std::int64_t>()});
  }

  [[nodiscard]] Reduced reduce(const Context& ctx, Combiner combiner, const Array& values,
                               bool with_positions) const override {
    Reduced level{values};
    do {
      level = reduce_chunks(ctx, combiner, level, with_positions);
    } while (level.values.cols() > 1);
    return level;
  }

  void scan(const Context& ctx, Combiner combiner, const Array& values,
            const Array& out) const override {
    const Chunks chunks{values.cols(), values.shape()[2], kTile == 1 ? kChunk : values.cols()};
    Array totals;
    if (chunks.count > 1) {
      const Array each = reduce_chunks(ctx, combiner, {values}, /*with_positions=*/false).values;
      totals = ctx.empty(each.shape(), each.dtype());
      scan(ctx, combiner, each, totals);
    }
    visit_number(values.dtype(), [&]<class T>() {
      Executor::for_each_range(
          ctx, values.rows() * chunks.count * chunks.cols, chunks.length,
          ScanChunks<T>{combiner, chunks, values.data<T>(), totals.data<T>(), out.data<T>()});
    });
  }

  void argsort(const Context& ctx, const Array& values, bool descending,
               const Array& out) const override {
    const int bits = 8 * static_cast<int>(size_of(values.dtype()));
    const std::uint64_t flip = descending ? ~std::uint64_t{0} >> (64 - bits) : 0;
    Executor::sort_rows(ctx, sort_keys(ctx, values, flip), bits, out);
  }

  [[nodiscard]] Array nonzero(const Context& ctx, const Array& flags) const override {
    const std::int64_t tiles = ceil_div(flags.size(), kTile);
    const Array starts = ctx.zeros({tiles + 1}, DType::int64);
    ListFlags<kTile> kernel{flags.data<std::uint8_t>(), flags.size(), starts.data<std::int64_t>(),
                            nullptr};
    Executor::for_each(ctx, tiles, kernel);
    Executor::exclusive_sum(ctx, starts);
    Array out = ctx.empty({to_vector<std::int64_t>(ctx, starts.slice(0, tiles, tiles + 1))[0]},
                          DType::int64);
    kernel.out = out.data<std::int64_t>();
    Executor::for_each(ctx, tiles, kernel);
    return out;
  }

  void searchsorted(const Context& ctx, const Array& sorted, const Array& queries, bool right,
                    const Array& out) const override {
    const Array keys = sort_keys(ctx, sorted, 0);
    const Array wanted = sort_keys(ctx, queries, 0);
    Executor::for_each_range(ctx, out.size(), 16,
                             SearchKeys<std::min(kTile, 16)>{
                                 keys.data<std::uint64_t>(), keys.size(),
                                 wanted.data<std::uint64_t>(), right, out.data<std::int64_t>()});
  }

  void check_range(const Context& ctx, const Array& values, std::int64_t least,
                   std::int64_t greatest, Alarm alarm) const override {
    visit_index(values.dtype(), [&]<class T>() {
      Executor::for_each(ctx, values.size(),
                         CheckRange<T>{values.data<T>(), least, greatest, alarm});
    });
  }

  void resolve(const Context& ctx, const Array& index, std::int64_t count, Alarm alarm,
               const Array& rows) const override {
    visit_index(index.dtype(), [&]<class T>() {
      Executor::for_each(ctx, index.size(),
                         ResolveRows<T>{index.data<T>(), count, alarm, rows.data<std::int32_t>()});
    });
  }

  void take(const Context& ctx, const Array& values, const Array& rows,
            const Array& out) const override {
    const std::size_t row_bytes = out.cols() * size_of(out.dtype());
    const std::size_t word =
        std::size_t{1} << std::countr_zero(row_bytes | sizeof(SixteenBytes) |
                                           reinterpret_cast<std::uintptr_t>(values.address()));
    const auto cols = static_cast<std::int64_t>(row_bytes / word);
    visit_size(word, [&]<class Word>() {
      Executor::for_each_range(
          ctx, out.rows() * cols, 2,
          TakeRows<Word>{static_cast<const Word*>(values.address()), rows.data<std::int32_t>(),
                         static_cast<Word*>(out.address()), cols});
    });
  }

  void scatter(const Context& ctx, Combiner combiner, const Array& rows, const Array& values,
               const Array& out) const override {
    visit_number(out.dtype(), [&]<class T>() {
      if constexpr (kTile == 1) {
        const Groups groups = Executor::group_entries(ctx, rows, out.rows());
        Executor::for_each(ctx, out.size(),
                           ScatterGroups<T>{combiner, groups.starts.data<std::int32_t>(),
                                            groups.entries.data<std::int32_t>(), values.data<T>(),
                                            out.data<T>(), out.cols()});
      } else {
        Executor::for_each_share(ctx, out.rows(), out.cols() >= kWideSpan ? values.size() : 0,
                                 ScatterInOrder<T>{combiner, rows.data<std::int32_t>(), rows.size(),
                                                   values.data<T>(), out.data<T>(), out.cols()});
      }
    });
  }

  void matmul(const Context& ctx, const Array& lhs, const Array& rhs,
              const Array& out) const override {
    visit_number(out.dtype(), [&]<class T>() {
      Executor::for_each_range(
          ctx, out.size(), 1 + rhs.cols() / 8,
          MultiplyMatrices<T>{lhs.data<T>(), rhs.data<T>(), out.data<T>(),
                              static_cast<std::uint32_t>(out.cols()), rhs.cols(), out.shape()[2]});
    });
  }

 private:
  static constexpr int kTile = Executor::kTile;
  /// The same on every device, so that a sum has the same bits on each.
  static constexpr std::int64_t kChunk = 64;

  template <class Visitor>
  static void visit_number(DType dtype, const Visitor& visitor) {
    visit_among<std::uint8_t, std::int32_t, std::int64_t, float, double>(dtype, visitor);
  }

  template <class Visitor>
  static void visit_index(DType dtype, const Visitor& visitor) {
    visit_among<std::uint8_t, std::int32_t, std::int64_t>(dtype, visitor);
  }

  static Reduced reduce_chunks(const Context& ctx, Combiner combiner, const Reduced& given,
                               bool with_positions) {
    const Array& values = given.values;
    const Chunks chunks{values.cols(), values.shape()[2], kChunk};
    const Shape shape{values.rows(), chunks.count, chunks.cols};
    const Reduced out{ctx.empty(shape, values.dtype()),
                      with_positions ? ctx.empty(shape, DType::int64) : Array()};
    const std::int64_t cost = std::min(chunks.depth, kChunk);
    visit_number(values.dtype(), [&]<class T>() {
      if (with_positions) {
        Executor::for_each_range(
            ctx, out.values.size(), cost,
            FindWinners<T>{combiner == Combiner::max, chunks, values.data<T>(),
                           given.positions.data<std::int64_t>(), out.values.data<T>(),
                           out.positions.data<std::int64_t>()});
      } else {
        Executor::for_each_range(
            ctx, out.values.size(), cost,
            ReduceChunks<T>{combiner, chunks, values.data<T>(), out.values.data<T>()});
      }
    });
    return out;
  }

  static Array sort_keys(const Context& ctx, const Array& values, std::uint64_t flip) {
    Array keys = ctx.empty(values.shape(), DType::uint64);
    visit_number(values.dtype(), [&]<class T>() {
      Executor::for_each(ctx, values.size(),
                         MakeSortKeys<T>{values.data<T>(), flip, keys.data<std::uint64_t>()});
    });
    return keys;
  }
};

}  // namespace voxlace::portable
