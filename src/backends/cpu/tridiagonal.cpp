#include "backends/cpu/kernels.h"
#include "backends/cpu/scratch.h"
#include "backends/cpu/tridiagonal_microkernels.h"
#include "core/arithmetic.h"
#include "core/parallel.h"

namespace voxlace::cpu {
namespace {

/// From this many right-hand sides on, they fill the lanes with no need to interleave systems.
constexpr std::int64_t kManyColumns = 16;
constexpr std::int64_t kPanelColumns = 256;
constexpr std::int64_t kUnknownsPerTask = 16384;

/// Calls `solve(piece, scratch)` for each piece, with `scratch_size` values of the thread's own.
template <class Value, class Solve>
void share_out(const Context& ctx, std::int64_t pieces, std::int64_t unknowns_per_piece,
               std::int64_t scratch_size, const Solve& solve) {
  // Several tasks for each thread, but no more: a piece fetches the next one's operands.
  const std::int64_t grain = std::max(ceil_div(kUnknownsPerTask, unknowns_per_piece),
                                      pieces / (std::int64_t{8} * get_num_threads()));
  const std::int64_t tasks = ceil_div(pieces, grain);
  const auto threads = static_cast<int>(std::min<std::int64_t>(get_num_threads(), tasks));
  const Scratch<Value> scratch(ctx, threads * scratch_size);
  parallel_tasks(tasks, threads, [&](std::int64_t task, int thread) {
    for (std::int64_t piece = task * grain; piece < std::min(pieces, (task + 1) * grain); ++piece)
      solve(piece, scratch.data() + thread * scratch_size);
  });
}

template <class T>
void solve_batch(const Context& ctx, const portable::TridiagonalBatch<T>& batch) {
  const TridiagonalMicrokernels<T> kernels = tridiagonal_microkernels<T>();
  const std::int64_t m = batch.first.m;
  const std::int64_t k = batch.columns;
  if (k < kManyColumns && batch.count >= kernels.narrow.lanes) {
    const auto group = batch.count >= kernels.wide.lanes ? kernels.wide : kernels.narrow;
    share_out<T>(
        ctx, ceil_div(batch.count, group.lanes), group.lanes * m * k, group.lanes * m * (3 + k),
        [&](std::int64_t piece, T* scratch) { group.solve(batch, piece * group.lanes, scratch); });
  } else if (k > 1) {
    const std::int64_t panels = ceil_div(k, kPanelColumns);
    share_out<portable::UpperRow<T>>(ctx, batch.count * panels, m * std::min(k, kPanelColumns), m,
                                     [&](std::int64_t piece, auto* scratch) {
                                       const std::int64_t first = piece % panels * kPanelColumns;
                                       kernels.across_columns(batch, piece / panels, first,
                                                              std::min(k, first + kPanelColumns),
                                                              scratch);
                                     });
  } else {
    share_out<portable::EliminatedRow<T>>(
        ctx, batch.count, m, m,
        [&](std::int64_t system, auto* scratch) { solve_column(batch, system, 0, scratch); });
  }
}

struct Solver final : TridiagonalKernels {
  void solve(const Context& ctx, const TridiagonalSystems& systems, const Array& b, const Array& x,
             const Array& singular) const override {
    visit_among<float, double>(x.dtype(), [&]<class T>() {
      solve_batch(ctx, portable::TridiagonalBatch<T>(systems, b, x, singular));
    });
  }
};

}  // namespace

const TridiagonalKernels& tridiagonal_kernels() {
  static const Solver kernels;
  return kernels;
}

}  // namespace voxlace::cpu
