#pragma once

#include "backends/cuda/sweep_kernels.cuh"

namespace voxlace::cuda {

/// See portable/norm_training.h.
struct Sweeps {
  template <class T>
  using Sum = Accumulator<T>;

  template <class T, class Measure, class Apply>
  static void summarize_and_map(const Context& ctx, portable::SweptRows<T> rows,
                                const Measure& measure, const Apply& apply) {
    const Array copies[] = {align(ctx, rows, rows.feats), align(ctx, rows, rows.grad)};
    constexpr auto kKernel = sweep_twice<T, Measure, Apply, kWidth<T>>;
    const Grid grid{dim3(kClusterBlocks, blocks_for(rows.channels, kClusterPacks * kWidth<T>)),
                    dim3(kClusterPacks, kClusterThreads / kClusterPacks)};
    if (rows.active.rows <= kMostClusterRows && has_whole_packs(rows) &&
        gpu_info(ctx.device()).has_clusters && resident_blocks<kKernel>(ctx.device(), grid) > 0) {
      return launch<kKernel>(ctx, grid, BothSweeps<T, Measure, Apply>{rows, measure, apply});
    }
    summarize(ctx, rows, measure);
    map(ctx, rows, apply);
  }

  template <class T, class Step>
  static void map(const Context& ctx, const portable::SweptRows<T>& rows, const Step& step) {
    visit_grid(ctx, rows, kSweepBlocks<Step>, [&]<int Width>(const Grid& grid) {
      launch<map_rows<T, Step, Width>>(ctx, grid, Sweep<T, Step>{rows, step});
    });
  }

 private:
  /// A cluster spares the host two launches, but its time grows with the rows however few the
  /// channels are.
  static constexpr std::int64_t kMostClusterRows = 24576;

  template <class T>
  static constexpr int kWidth = 16 / sizeof(T);

  template <class T>
  static bool has_whole_packs(const portable::SweptRows<T>& rows) {
    return (portable::address_bits(rows.feats, rows.grad, rows.out) | rows.channels * sizeof(T)) %
               16 ==
           0;
  }

  /// Moves `values` to a copy if only their address rules out packs, so that it decides no sum's
  /// order.
  template <class T>
  static Array align(const Context& ctx, const portable::SweptRows<T>& rows, const T*& values) {
    if (rows.channels % kWidth<T> != 0 || portable::address_bits(values) % 16 == 0) return {};
    const Shape shape{rows.active.rows, rows.channels};
    Array copy = ctx.empty(shape, dtype_of<T>());
    copy_into(ctx, Array(const_cast<T*>(values), copy.dtype(), shape, ctx.device()), copy);
    values = copy.data<T>();
    return copy;
  }

  template <class T, class Step>
  static void summarize(const Context& ctx, const portable::SweptRows<T>& rows, const Step& step) {
    // Each block's summaries must be merged, so there are no more than will fill the GPU.
    visit_grid(ctx, rows, kResidentBlocks / 2, [&]<int Width>(const Grid& grid) {
      const portable::Scratch<typename Step::Summary> summaries(ctx, rows.channels * grid.blocks.x);
      const Sweep<T, Step> job{rows, step, summaries.get(), grid.blocks.x};
      launch<summarize_rows<T, Step, Width>>(ctx, grid, job);
      const dim3 warps(kWarp, kLaneThreads / kWarp);
      launch<conclude_channels<T, Step>>(ctx, {blocks_for(rows.channels, warps.y), warps}, job);
    });
  }

  /// Packs have 16 bytes if every row of every array starts on such a boundary, else one value.
  template <class T, class Visitor>
  static void visit_grid(const Context& ctx, const portable::SweptRows<T>& rows, int resident,
                         const Visitor& visitor) {
    const auto with = [&]<int Width>() {
      const std::int64_t packs = rows.channels / Width;
      const dim3 threads = block_across(packs);
      const unsigned down =
          std::min<std::int64_t>(ceil_div(rows.active.rows, threads.y * kLoadsInFlight),
                                 resident * gpu_info(ctx.device()).multiprocessors);
      visitor.template operator()<Width>(Grid{dim3(down, blocks_for(packs, threads.x)), threads});
    };
    if (has_whole_packs(rows)) return with.template operator()<kWidth<T>>();
    with.template operator()<1>();
  }
};

}  // namespace voxlace::cuda
