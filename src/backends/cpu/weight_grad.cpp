#include <algorithm>
#include <vector>

#include "backends/cpu/convolution.h"
#include "backends/cpu/microkernels.h"
#include "backends/cpu/scratch.h"
#include "backends/cpu/weight_grad_tasks.h"
#include "core/interrupt.h"
#include "core/parallel.h"

namespace voxlace::cpu {
namespace {

using gradient::Batch;
using gradient::Task;
using gradient::Tasks;

/// Words of depth in one pass of a microkernel.
constexpr std::int64_t kDepth = 96;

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
  /// A gathered copy converts and pads, and otherwise pays only if many panels read it.
  bool reads_in_place = kernels.add_outer_products != nullptr && feats.cols() % 2 == 0 &&
                        grad.cols() % kernels.format.lanes == 0 &&
                        grad.cols() <= 4 * kernels.format.panel_width;
  /// A tap's sums are (height, width): the channels, padded to whole register tiles.
  std::int64_t height = reads_in_place ? feats.cols() : round_up(feats.cols(), kTileRows / 2);
  std::int64_t width = round_up(grad.cols(), kernels.format.lanes);
  /// Between gathered input rows; an odd count of cache lines, so that a column spans all sets.
  std::int64_t step = round_up(height + 16, 32) - 16;

  [[nodiscard]] std::int64_t gathered_size() const {
    return reads_in_place ? 0 : kDepth * (step + width);
  }

  [[nodiscard]] std::int64_t depth_of(const Batch& batch) const {
    return round_up(ceil_div(std::ssize(batch.pairs.in), kernels.format.word_values),
                    kernels.format.depth_step);
  }

  void run(const Task& task, Real* gathered, Real* sums) const {
    std::fill_n(sums, task.taps * height * width, Real{0});
    const std::vector<Batch> batches = batches_of(edges, task, kDepth * kernels.format.word_values);
    if (batches.empty()) return;
    reads_in_place ? add_in_place(batches, sums) : add_gathered(batches, gathered, sums);
  }

  void add_in_place(const std::vector<Batch>& batches, Real* sums) const {
    const Real* inputs = feats.data<Real>();
    const Real* grads = grad.data<Real>();
    // The rows of the batch at hand, then those of the next ones, to be fetched meanwhile.
    const void* left[3 * kDepth];
    const void* right[3 * kDepth];
    std::ranges::fill(left, inputs);
    std::ranges::fill(right, grads);
    std::int64_t listed = 0;
    auto unlisted = batches.begin();
    for (const Batch& batch : batches) {
      check_interrupt();
      const std::int64_t depth = std::ssize(batch.pairs.in);
      for (; unlisted != batches.end() && listed < depth + kDepth; ++unlisted) {
        for (std::size_t i = 0; i < unlisted->pairs.in.size(); ++i, ++listed) {
          left[listed] = inputs + edges.in_rows[unlisted->pairs.in[i]] * height;
          right[listed] = grads + edges.out_rows[unlisted->pairs.out[i]] * width;
        }
      }
      kernels.add_outer_products(
          {left, right, depth, kDepth, sums + batch.tap_in_task * height * width, height, width});
      std::shift_left(left, left + listed, depth);
      std::shift_left(right, right + listed, depth);
      listed -= depth;
    }
  }

  void add_gathered(const std::vector<Batch>& batches, Real* gathered, Real* sums) const {
    const PanelFormat& format = kernels.format;
    Real* inputs = gathered;
    Real* panels = gathered + kDepth * step;
    std::fill_n(gathered, gathered_size(), Real{0});
    std::vector<const Real*> columns(height);
    for (std::int64_t c = 0; c < height; ++c) columns[c] = inputs + c;
    std::vector<Real*> targets(kernels.block_rows);
    const std::int64_t blocks =
        ceil_div(height, kernels.block_rows) * ceil_div(width, kernels.block_columns);
    const std::int64_t rows_to_fetch = ceil_div(kDepth * format.word_values, blocks);

    BatchRows input_rows(feats, edges.in_rows);
    BatchRows grad_rows(grad, edges.out_rows);
    const auto list = [&](const Batch& batch) {
      input_rows.list(batch.pairs.in, depth_of(batch) * format.word_values);
      grad_rows.list(batch.pairs.out, depth_of(batch) * format.word_values);
    };
    list(batches.front());
    for (const Batch& batch : batches) {
      check_interrupt();
      const std::int64_t depth = depth_of(batch);
      kernels.gather_rows({input_rows.rows(), feats.cols(), depth, inputs, step, step});
      kernels.gather_rows(
          {grad_rows.rows(), grad.cols(), depth, panels, format.panel_width, width});
      if (&batch != &batches.back()) list((&batch)[1]);
      // A panel stays in the first cache while every channel meets it.
      for (std::int64_t left = 0; left < width; left += kernels.block_columns) {
        for (std::int64_t top = 0; top < height; top += kernels.block_rows) {
          const std::int64_t count = std::min(kernels.block_rows, height - top);
          for (std::int64_t r = 0; r < count; ++r)
            targets[r] = sums + (batch.tap_in_task * height + top + r) * width + left;
          input_rows.fetch(rows_to_fetch);
          grad_rows.fetch(rows_to_fetch);
          kernels.multiply_add({columns.data() + top, targets.data(), count, step,
                                panels + left * depth, depth,
                                std::min(kernels.block_columns, width - left), 0});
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
