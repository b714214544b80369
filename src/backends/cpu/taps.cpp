#include <algorithm>
#include <cstdint>
#include <vector>

#include "backends/cpu/narrow_floats.h"
#include "backends/cpu/tap_microkernels.h"
#include "core/arithmetic.h"
#include "core/interrupt.h"
#include "core/parallel.h"

// Half types are widened on the way in and rounded once on the way out.

namespace voxlace::cpu {
namespace {

/// The weight gradient is summed in at most this many pieces, with this many sums in all.
constexpr std::int64_t kMostPieces = 256;
constexpr std::int64_t kMostPartialSums = std::int64_t{1} << 22;

/// Output positions whose edges are listed at once. Each tile costs a search in every tap.
std::int64_t tile_rows_of(const host::Edges& edges) {
  constexpr std::int64_t kMostEdges = std::int64_t{1} << 20;
  return std::min(std::clamp<std::int64_t>(edges.out_present / 64, 256, 4096),
                  kMostEdges / std::ssize(edges.taps));
}

/// Calls `visit(piece, edges of a tile)`. A piece is a run of tiles, which one thread takes in
/// order.
template <class Visitor>
void for_each_tile(const host::Edges& edges, std::int64_t tiles_per_piece, const Visitor& visit) {
  const std::int64_t tile_rows = tile_rows_of(edges);
  const std::int64_t piece_rows = tiles_per_piece * tile_rows;
  const int threads = get_num_threads();
  std::vector<RowEdges> lists(static_cast<std::size_t>(threads));
  const auto run = [&](std::int64_t piece, int thread) {
    RowEdges& rows = lists[static_cast<std::size_t>(thread)];
    const std::int64_t end = std::min(edges.out_present, (piece + 1) * piece_rows);
    for (std::int64_t begin = piece * piece_rows; begin < end; begin += tile_rows) {
      check_interrupt();
      rows.list(edges, begin, std::min(end, begin + tile_rows));
      visit(piece, rows);
    }
  };
  parallel_tasks(ceil_div(edges.out_present, piece_rows), threads, run);
}

template <class Real>
void reduce_as(const Context& ctx, const KernelRelation& relation, const Array& feats,
               const TapReduction& reduction, const Array& out) {
  const host::Edges edges(relation);
  const std::int64_t channels = out.cols();
  const Array weights = packed(ctx, reduction.weights, dtype_of<Real>());
  const std::vector<Real> ones(edges.taps.size(), 1);
  const bool has_whole_lines =
      (reinterpret_cast<std::uintptr_t>(out.address()) | channels * sizeof(Real)) % 64 == 0;
  const TapJob<Real> job{reduction.rule,
                         reduction.is_average,
                         feats.data<Real>(),
                         weights.defined() ? weights.data<Real>() : ones.data(),
                         reduction.bias.data<Real>(),
                         reduction.winners.data<std::int32_t>(),
                         out.data<Real>(),
                         channels,
                         has_whole_lines && out.bytes() > kStreamedBytes};
  const auto reduce = tap_microkernels<Real>().reduce;
  for_each_tile(edges, 1, [&](std::int64_t, const RowEdges& rows) { reduce(job, rows); });
  for (std::int64_t position = edges.out_present; position < out.rows(); ++position) {
    const std::int64_t offset = edges.out_rows[position] * channels;
    std::fill_n(job.out + offset, channels, Real{0});
    if (job.rule == TapRule::argmax) std::fill_n(job.winners + offset, channels, -1);
  }
}

/// The pieces do not depend on the thread count, so neither do the bits.
template <class Real>
void weight_grad_as(const Context& ctx, const KernelRelation& relation, const Array& feats,
                    const Array& grad, const Array& out) {
  const host::Edges edges(relation);
  const std::int64_t tiles =
      std::max<std::int64_t>(ceil_div(edges.out_present, tile_rows_of(edges)), 1);
  const std::int64_t size = out.size();
  const std::int64_t step = round_up(size, 16);
  const std::int64_t tiles_per_piece =
      ceil_div(tiles, std::clamp<std::int64_t>(kMostPartialSums / step, 1, kMostPieces));
  const std::int64_t pieces = ceil_div(tiles, tiles_per_piece);
  const Array partial = ctx.zeros({pieces, step}, out.dtype());
  Real* sums = partial.data<Real>();
  const auto add_products = tap_microkernels<Real>().add_products;
  for_each_tile(edges, tiles_per_piece, [&](std::int64_t piece, const RowEdges& rows) {
    add_products(rows, feats.data<Real>(), grad.data<Real>(), out.cols(), sums + piece * step);
  });
  Real* total = out.data<Real>();
  std::copy_n(sums, size, total);
  for (std::int64_t piece = 1; piece < pieces; ++piece) {
    for (std::int64_t i = 0; i < size; ++i) total[i] += sums[piece * step + i];
  }
}

struct Taps final : TapKernels {
  void reduce(const Context& ctx, const KernelRelation& relation, const Array& feats,
              const TapReduction& reduction, const Array& out) const override {
    const DType type = accumulator_of(out.dtype());
    const Array wide = is_half(out.dtype()) ? ctx.empty(out.shape(), type) : out;
    visit_among<float, double>(type, [&]<class Real>() {
      reduce_as<Real>(ctx, relation, packed(ctx, feats, type), reduction, wide);
    });
    if (is_half(out.dtype())) copy_into(ctx, wide, out);
  }

  void depthwise_weight_grad(const Context& ctx, const KernelRelation& relation, const Array& feats,
                             const Array& grad, const Array& out) const override {
    const DType type = out.dtype();
    visit_among<float, double>(type, [&]<class Real>() {
      weight_grad_as<Real>(ctx, relation, packed(ctx, feats, type), packed(ctx, grad, type), out);
    });
  }
};

}  // namespace

const TapKernels& tap_kernels() {
  static const Taps kernels;
  return kernels;
}

}  // namespace voxlace::cpu
