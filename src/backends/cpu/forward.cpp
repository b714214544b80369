#include <algorithm>
#include <cstring>
#include <limits>
#include <span>
#include <vector>

#include "backends/cpu/convolution.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/microkernels.h"
#include "backends/cpu/scratch.h"
#include "backends/cpu/zero_skipping.h"
#include "backends/host/pair_lists.h"
#include "core/interrupt.h"
#include "core/parallel.h"

// A thread takes a tile of output positions, whose sums stay in its cache. Tap by tap, it
// multiplies input rows where they lie: no gathered copy and no atomics.

namespace voxlace::cpu {
namespace {

/// Sums for one tile: a share of a small L2 cache, beside the inputs and a tap's weights.
constexpr std::int64_t kTileBytes = 192 << 10;
/// How far ahead of the multiplications input rows are fetched.
constexpr std::int64_t kFetchBytes = 4 << 10;

template <class Real>
struct Layer {
  host::Edges edges;
  Microkernels<Real> kernels;
  /// (rows, depth) words.
  const Real* feats;
  const Real* weights;
  /// Words from one tap's weights to the next.
  std::int64_t tap_size;
  const Real* bias;
  Epilogue epilogue;
  Array out;
  std::int64_t depth;
  /// Output channels, in whole vectors.
  std::int64_t width;
  /// Each has an equal share of `depth`, of `width` and of every tap's weights.
  std::int64_t groups = 1;
};

template <class Real>
class alignas(64) Tile {
 public:
  /// `sums` has one spare row after `rows`, for the products that fill up a register tile.
  Tile(const Layer<Real>& layer, Real* sums, std::int64_t rows)
      : layer_(layer),
        sums_(sums),
        rows_(rows),
        spare_(sums + rows * layer.width),
        ahead_(
            round_up(ceil_div(kFetchBytes, layer.depth / layer.groups * std::int64_t{sizeof(Real)}),
                     layer.kernels.least_fetch_ahead)) {}

  /// Tile after tile, so that each finds its pairs where the last one stopped.
  void run(std::int64_t begin, std::int64_t end) {
    pending_ = layer_.edges.taps;
    for (host::TapPairs& pairs : pending_) pairs = pairs.from_output(begin);
    for (; begin < end; begin += rows_) run_tile(begin, std::min(end, begin + rows_));
  }

 private:
  void run_tile(std::int64_t begin, std::int64_t end) {
    check_interrupt();
    const std::int64_t present = std::clamp(layer_.edges.out_present, begin, end);
    if (present > begin) {
      list_products(begin, present);
      start_sums(present - begin);
      for (std::int64_t group = 0; group < layer_.groups; ++group) multiply(group);
      close_gaps(present - begin);
      store(begin, present);
    }
    const auto row_bytes = layer_.out.cols() * size_of(layer_.out.dtype());
    auto* out = static_cast<std::byte*>(layer_.out.address());
    for (std::int64_t position = present; position < end; ++position)
      std::memset(out + layer_.edges.out_rows[position] * row_bytes, 0, row_bytes);
  }

  /// One list for all taps, so that fetching ahead carries on from one tap into the next.
  void list_products(std::int64_t begin, std::int64_t end) {
    const std::int32_t* in_rows = layer_.edges.in_rows;
    const Real* feats = layer_.feats;
    Real* tile_sums = sums_;
    const std::int64_t depth = layer_.depth;
    const std::int64_t width = layer_.width;
    std::int64_t count = 0;
    tap_ends_.clear();
    for (host::TapPairs& pairs : pending_) {
      const std::int64_t most = std::min(std::ssize(pairs.out), end - begin);
      make_room(count + most + kTileRows + ahead_);
      const Real** left = left_.data() + count;
      Real** sums = targets_.data() + count;
      std::int64_t found = 0;
      for (; found < most && pairs.out[found] < end; ++found) {
        left[found] = feats + in_rows[pairs.in[found]] * depth;
        sums[found] = tile_sums + (pairs.out[found] - begin) * width;
      }
      pairs = pairs.slice(found);
      const std::int64_t padded = round_up(found, kTileRows / 2);
      for (std::int64_t i = found; i < padded; ++i) {
        left[i] = left[0];
        sums[i] = spare_;
      }
      tap_ends_.push_back(count += padded);
    }
    std::fill_n(left_.data() + count, ahead_, feats);
  }

  void make_room(std::int64_t products) {
    if (products <= std::ssize(left_)) return;
    left_.resize(static_cast<std::size_t>(2 * products));
    targets_.resize(left_.size());
  }

  void start_sums(std::int64_t rows) {
    const std::int64_t width = layer_.width;
    std::fill_n(spare_, width, Real{0});
    if (layer_.bias == nullptr) {
      std::fill_n(sums_, rows * width, Real{0});
      return;
    }
    std::copy_n(layer_.bias, width, sums_);
    for (std::int64_t done = 1; done < rows; done *= 2) {
      std::copy_n(sums_, std::min(done, rows - done) * width, sums_ + done * width);
    }
  }

  /// Groups come in order, and each moves the products' pointers on to its own channels.
  void multiply(std::int64_t group) {
    const std::int64_t depth = layer_.depth / layer_.groups;
    const std::int64_t width = layer_.width / layer_.groups;
    if (group > 0) {
      const std::int64_t count = tap_ends_.back();
      for (const Real*& row : std::span(left_).first(count + ahead_)) row += depth;
      for (Real*& row : std::span(targets_).first(count)) row += width;
    }
    const Real* weights = layer_.weights + group * (layer_.tap_size / layer_.groups);
    std::int64_t first = 0;
    for (const std::int64_t last : tap_ends_) {
      if (last > first) {
        const Real* next_weights =
            last == tap_ends_.back() ? layer_.weights : weights + layer_.tap_size;
        layer_.kernels.multiply_add({left_.data() + first, targets_.data() + first, last - first, 1,
                                     weights, depth, width, ahead_, next_weights});
      }
      first = last;
      weights += layer_.tap_size;
    }
  }

  /// Removes the padding between the groups' sums.
  void close_gaps(std::int64_t rows) {
    const std::int64_t padded = layer_.width / layer_.groups;
    const std::int64_t real = layer_.out.cols() / layer_.groups;
    if (layer_.groups == 1 || real == padded) return;
    for (Real* row = sums_; row < sums_ + rows * layer_.width; row += layer_.width) {
      for (std::int64_t group = 1; group < layer_.groups; ++group)
        std::copy(row + group * padded, row + group * padded + real, row + group * real);
    }
  }

  void store(std::int64_t begin, std::int64_t end) const {
    const Real floor = layer_.epilogue.relu ? Real{0} : -std::numeric_limits<Real>::infinity();
    layer_.kernels.store_rows({sums_, layer_.width, layer_.edges.out_rows + begin, end - begin,
                               portable::NormFactors<Real>::of(layer_.epilogue.norm),
                               layer_.epilogue.residual.address(), floor, layer_.out.address(),
                               layer_.out.cols()});
  }

  const Layer<Real>& layer_;
  Real* sums_;
  std::int64_t rows_;
  Real* spare_;
  std::int64_t ahead_;
  /// Each tap's pairs from the next tile on.
  std::vector<host::TapPairs> pending_;
  std::vector<const Real*> left_;
  std::vector<Real*> targets_;
  std::vector<std::int64_t> tap_ends_;
};

template <class Real>
void run_layer(const Context& ctx, const Layer<Real>& layer, std::int64_t rows) {
  const int threads = get_num_threads();
  const std::int64_t cached_rows = std::clamp<std::int64_t>(
      kTileBytes / (layer.width * std::int64_t{sizeof(Real)}), layer.kernels.least_tile_rows, 1024);
  const std::int64_t tile_rows =
      std::min(cached_rows, std::max<std::int64_t>(ceil_div(rows, std::int64_t{4} * threads), 96));
  const std::int64_t tiles = ceil_div(rows, tile_rows);
  const auto workers = static_cast<int>(std::min<std::int64_t>(threads, tiles));
  const std::int64_t tile_size = round_up((tile_rows + 1) * layer.width, 64);
  const Scratch<Real> sums(ctx, workers * tile_size);
  std::vector<Tile<Real>> workspaces;
  workspaces.reserve(static_cast<std::size_t>(workers));
  for (int i = 0; i < workers; ++i)
    workspaces.emplace_back(layer, sums.data() + i * tile_size, tile_rows);
  // Adjacent tiles share inputs, so a task is a run of them. Runs shorten to even out the finish.
  std::vector<std::int64_t> starts{0};
  for (std::int64_t left = tiles; left > 0;) {
    left -= ceil_div(left, std::int64_t{4} * threads);
    starts.push_back(std::min(rows, (tiles - left) * tile_rows));
  }
  parallel_tasks(std::ssize(starts) - 1, workers, [&](std::int64_t run, int thread) {
    workspaces[thread].run(starts[run], starts[run + 1]);
  });
}

/// `feats` in whole words, which for half types may take a copy.
Array as_words(const Context& ctx, const Array& feats, std::int64_t word_values) {
  if (word_values == 1) return packed(ctx, feats, accumulator_of(feats.dtype()));
  if (feats.cols() % 2 == 0 && reinterpret_cast<std::uintptr_t>(feats.address()) % 4 == 0)
    return feats;
  Array even = ctx.zeros({feats.rows(), round_up(feats.cols(), 2)}, feats.dtype());
  copy_into(ctx, feats, even.slice(1, 0, feats.cols()));
  return even;
}

}  // namespace

void forward(const Context& ctx, const KernelRelation& relation, const Array& feats,
             const PackedWeight& weight, const Epilogue& epilogue, const Array& out) {
  best_target().visit(feats.dtype(), [&]<class Real>(const Microkernels<Real>& kernels) {
    const Array words = as_words(ctx, feats, kernels.format.word_values);
    Layer<Real> layer{host::Edges(relation),
                      kernels,
                      static_cast<const Real*>(words.address()),
                      weight.values.data<Real>(),
                      weight.values.strides()[0],
                      weight.bias.data<Real>(),
                      epilogue,
                      out,
                      words.cols() / kernels.format.word_values,
                      weight.values.shape()[2]};
    if (weight.is_finite && kernels.format.word_values == 1) {
      skip_zeros_if_faster(
          layer.kernels,
          {layer.feats, layer.depth, layer.edges.in_rows, relation.input().data().present},
          layer.width);
    }
    run_layer(ctx, layer, out.rows());
  });
}

bool takes_groups_together(DType dtype) {
  return best_target().visit(dtype,
                             [](const auto& kernels) { return kernels.format.word_values == 1; });
}

void forward_groups(const Context& ctx, const KernelRelation& relation, const Array& feats,
                    const Array& weight, const Array& bias, std::int64_t groups, const Array& out) {
  const std::int64_t taps = weight.rows();
  const std::int64_t depth = weight.cols();
  const std::int64_t columns = out.cols() / groups;
  // Each group of each tap is packed as if it were a tap.
  const Array parts =
      packed(ctx, packed(ctx, weight).reshaped({taps, depth, groups, columns}).swapaxes(1, 2));
  PackedWeight panels{{}, {}, taps * groups, depth, columns, feats.dtype(), false};
  const UnpackedLayer as_taps{parts.reshaped({taps * groups, depth, columns})};
  convolution_kernels().pack(ctx, {&as_taps, 1}, {&panels, 1});
  const std::int64_t width = panels.values.shape()[2];
  if (bias.defined()) {
    panels.bias = ctx.zeros({groups, width}, panels.values.dtype());
    copy_into(ctx, packed(ctx, bias).reshaped({groups, columns}), panels.bias.slice(1, 0, columns));
  }
  const Array words = as_words(ctx, feats, 1);
  best_target().visit(feats.dtype(), [&]<class Real>(const Microkernels<Real>& kernels) {
    const Layer<Real> layer{host::Edges(relation),
                            kernels,
                            words.data<Real>(),
                            panels.values.data<Real>(),
                            groups * panels.values.strides()[0],
                            panels.bias.data<Real>(),
                            {},
                            out,
                            groups * depth,
                            groups * width,
                            groups};
    run_layer(ctx, layer, out.rows());
  });
}

}  // namespace voxlace::cpu
