#include <algorithm>
#include <vector>

#include "backends/cpu/convolution.h"
#include "backends/cpu/microkernels.h"
#include "backends/cpu/scratch.h"
#include "backends/host/pair_lists.h"
#include "core/parallel.h"

// A tap's gradient is a product whose depth is the tap's pairs. A task takes as many taps as have
// room for their sums in the cache, and sweeps them over one stretch of the scene together, so that
// they share the rows that they read. Stretches follow from the relation alone and their sums are
// added in order, so the thread count changes nothing.

namespace voxlace::cpu {
namespace {

constexpr std::int64_t kTaskSumBytes = 448 << 10;
constexpr std::int64_t kTasks = 64;
/// For each of a task's taps, on average: enough to outweigh adding up the tasks.
constexpr std::int64_t kFewestPairs = 512;
/// Words gathered for one pass of the microkernel.
constexpr std::int64_t kDepth = 96;

struct Task {
  std::int64_t first_tap;
  std::int64_t taps;
  /// Output positions.
  std::int64_t begin;
  std::int64_t end;
};

struct Tasks {
  std::int64_t group_taps;
  std::vector<Task> all;
  /// The g-th group of taps has the tasks from `starts[g]` to before `starts[g + 1]`.
  std::vector<std::int64_t> starts{0};

  Tasks(const host::Edges& edges, std::int64_t tap_bytes) {
    const std::int64_t taps = std::ssize(edges.taps);
    group_taps = ceil_div(taps, ceil_div(taps * tap_bytes, std::max(kTaskSumBytes, tap_bytes)));
    const auto pairs_of = [&](std::int64_t first, std::int64_t count) {
      std::int64_t pairs = 0;
      for (const host::TapPairs& tap : std::span(edges.taps).subspan(first, count))
        pairs += std::ssize(tap.in);
      return pairs;
    };
    const std::int64_t share =
        std::max(ceil_div(pairs_of(0, taps), kTasks), kFewestPairs * group_taps);
    for (std::int64_t first = 0; first < taps; first += group_taps) {
      const std::int64_t count = std::min(group_taps, taps - first);
      const std::int64_t stretches = ceil_div(pairs_of(first, count), share);
      for (std::int64_t i = 0; i < stretches; ++i)
        all.push_back({first, count, edges.out_present * i / stretches,
                       edges.out_present * (i + 1) / stretches});
      starts.push_back(std::ssize(all));
    }
  }
};

/// Pairs of one tap that are multiplied in one pass.
struct Batch {
  host::TapPairs pairs;
  std::int64_t tap_in_task;
};

std::vector<Batch> batches_of(const host::Edges& edges, const Task& task, std::size_t size) {
  std::vector<Batch> batches;
  for (std::int64_t tap = 0; tap < task.taps; ++tap) {
    const host::TapPairs& pairs = edges.taps[task.first_tap + tap];
    const auto index_of = [&](std::int64_t position) {
      return static_cast<std::size_t>(std::ranges::lower_bound(pairs.out, position) -
                                      pairs.out.begin());
    };
    for (std::size_t first = index_of(task.begin), last = index_of(task.end); first < last;
         first += size) {
      const std::size_t count = std::min(size, last - first);
      batches.push_back({{pairs.in.subspan(first, count), pairs.out.subspan(first, count)}, tap});
    }
  }
  std::ranges::stable_sort(batches, {}, [](const Batch& batch) { return batch.pairs.out.back(); });
  return batches;
}

/// The rows of one operand that a batch reads, which are fetched while the batch before it is
/// multiplied.
class BatchRows {
 public:
  BatchRows(const Array& values, const std::int32_t* order)
      : values_(static_cast<const std::byte*>(values.address())),
        order_(order),
        row_bytes_(values.cols() * size_of(values.dtype())),
        zeros_(row_bytes_) {}

  [[nodiscard]] const void* const* rows() const { return rows_; }

  /// Rows of zeros follow, up to `padded`.
  void list(std::span<const std::int32_t> positions, std::int64_t padded) {
    count_ = std::ssize(positions);
    fetched_ = 0;
    for (std::int64_t i = 0; i < count_; ++i)
      rows_[i] = values_ + order_[positions[i]] * row_bytes_;
    std::fill(rows_ + count_, rows_ + padded, zeros_.data());
  }

  void fetch(std::int64_t more_rows) {
    for (const std::int64_t end = std::min(count_, fetched_ + more_rows); fetched_ < end;
         ++fetched_) {
      for (std::size_t at = 0; at < row_bytes_; at += 64)
        __builtin_prefetch(static_cast<const std::byte*>(rows_[fetched_]) + at, 0, 2);
    }
  }

 private:
  const std::byte* values_;
  const std::int32_t* order_;
  std::size_t row_bytes_;
  std::vector<std::byte> zeros_;
  const void* rows_[2 * kDepth]{};
  std::int64_t count_ = 0;
  std::int64_t fetched_ = 0;
};

template <class Real>
struct Gradient {
  host::Edges edges;
  Microkernels<Real> kernels;
  Array feats;
  Array grad;
  /// A tap's sums are (height, width): the channels, padded to whole register tiles.
  std::int64_t height = round_up(feats.cols(), kTileRows / 2);
  std::int64_t width = round_up(grad.cols(), kernels.format.lanes);
  /// Between gathered input rows; an odd count of cache lines, so that a column spans all sets.
  std::int64_t step = round_up(height + 16, 32) - 16;

  [[nodiscard]] std::int64_t gathered_size() const { return kDepth * (step + width); }

  [[nodiscard]] std::int64_t depth_of(const Batch& batch) const {
    return round_up(ceil_div(std::ssize(batch.pairs.in), kernels.format.word_values),
                    kernels.format.depth_step);
  }

  void run(const Task& task, Real* gathered, Real* sums) const {
    const PanelFormat& format = kernels.format;
    Real* inputs = gathered;
    Real* panels = gathered + kDepth * step;
    std::fill_n(gathered, gathered_size(), Real{0});
    std::fill_n(sums, task.taps * height * width, Real{0});
    std::vector<const Real*> columns(height);
    for (std::int64_t c = 0; c < height; ++c) columns[c] = inputs + c;
    std::vector<Real*> targets(kernels.block_rows);
    const std::int64_t blocks =
        ceil_div(height, kernels.block_rows) * ceil_div(width, format.panel_width);
    const std::int64_t rows_to_fetch = ceil_div(kDepth * format.word_values, blocks);

    const std::vector<Batch> batches = batches_of(edges, task, kDepth * format.word_values);
    BatchRows input_rows(feats, edges.in_rows);
    BatchRows grad_rows(grad, edges.out_rows);
    const auto list = [&](const Batch& batch) {
      input_rows.list(batch.pairs.in, depth_of(batch) * format.word_values);
      grad_rows.list(batch.pairs.out, depth_of(batch) * format.word_values);
    };
    if (!batches.empty()) list(batches.front());
    for (const Batch& batch : batches) {
      const std::int64_t depth = depth_of(batch);
      kernels.gather_rows({input_rows.rows(), feats.cols(), depth, inputs, step, step});
      kernels.gather_rows(
          {grad_rows.rows(), grad.cols(), depth, panels, format.panel_width, width});
      if (&batch != &batches.back()) list((&batch)[1]);
      // A panel stays in the first cache while every channel meets it.
      for (std::int64_t left = 0; left < width; left += format.panel_width) {
        for (std::int64_t top = 0; top < height; top += kernels.block_rows) {
          const std::int64_t count = std::min(kernels.block_rows, height - top);
          for (std::int64_t r = 0; r < count; ++r)
            targets[r] = sums + (batch.tap_in_task * height + top + r) * width + left;
          input_rows.fetch(rows_to_fetch);
          grad_rows.fetch(rows_to_fetch);
          kernels.multiply_add({columns.data() + top, targets.data(), count, step,
                                panels + left * depth, depth,
                                std::min(format.panel_width, width - left), 0});
        }
      }
    }
  }
};

template <class Real>
void run_gradient(const Context& ctx, const Gradient<Real>& gradient, const Array& out) {
  const std::int64_t tap_size = gradient.height * gradient.width;
  const Tasks tasks(gradient.edges, tap_size * sizeof(Real));
  const std::int64_t task_size = tasks.group_taps * tap_size;
  const int threads = get_num_threads();
  const Scratch<Real> sums(ctx, std::ssize(tasks.all) * task_size);
  const Scratch<Real> gathered(ctx, threads * gradient.gathered_size());
  parallel_tasks(std::ssize(tasks.all), threads, [&](std::int64_t task, int thread) {
    gradient.run(tasks.all[task], gathered.data() + thread * gradient.gathered_size(),
                 sums.data() + task * task_size);
  });

  const std::int64_t in_channels = out.shape()[1];
  const std::int64_t out_channels = out.shape()[2];
  parallel_for(out.rows() * in_channels, ceil_div(4096, out_channels),
               [&](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t row = begin; row < end; ++row) {
                   const std::int64_t tap = row / in_channels;
                   const std::int64_t* range = tasks.starts.data() + tap / tasks.group_taps;
                   const Real* parts = sums.data() + tap % tasks.group_taps * tap_size +
                                       row % in_channels * gradient.width;
                   Real* total = out.data<Real>() + row * out_channels;
                   std::fill_n(total, out_channels, Real{0});
                   for (std::int64_t task = range[0]; task < range[1]; ++task) {
                     for (std::int64_t c = 0; c < out_channels; ++c)
                       total[c] += parts[task * task_size + c];
                   }
                 }
               });
}

}  // namespace

void weight_grad(const Context& ctx, const KernelRelation& relation, const Array& feats,
                 const Array& grad, const Array& out) {
  const Array sums = is_half(out.dtype()) ? ctx.empty(out.shape(), DType::float32) : out;
  best_target().visit(feats.dtype(), [&]<class Real>(const Microkernels<Real>& kernels) {
    run_gradient<Real>(ctx, {host::Edges(relation), kernels, feats, grad}, sums);
  });
  if (is_half(out.dtype())) copy_into(ctx, sums, out);
}

}  // namespace voxlace::cpu
