#include "voxlace/pooling.h"

#include <array>
#include <cmath>
#include <limits>
#include <map>

#include "relation_cases.h"
#include "voxlace/normalized_convolution.h"

namespace voxlace::test {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::IsNan;
using ::testing::Pointwise;

/// Each width of the CPU's registers, and on a GPU packs, single values and several blocks.
constexpr std::array<std::int64_t, 9> kChannelCounts{1, 8, 16, 3, 32, 119, 24, 64, 261};

KernelSpec halving_x() { return {.size = {2, 1, 1}, .stride = {2, 1, 1}}; }

/// Runs on one back end, and keeps what came of it on the host.
class Trial {
 public:
  Trial(Context on, DType dtype) : ctx(std::move(on)), dtype_(dtype) {}

  /// The same values in every trial.
  Array random(const Shape& shape) { return to_device(ctx, random_array(random_, shape, dtype_)); }

  /// `roundings` is how often the result may have been rounded to its type.
  void keep(const std::string& name, const Array& values, int roundings = 1) {
    results_[name] = {doubles_of(values, ctx), roundings};
  }
  void keep(const std::string& name, const ReducedRows& maxima) {
    keep(name, maxima.values, 0);
    const auto rows = to_vector<std::int32_t>(ctx, maxima.winners);
    results_[name + " winners"] = {{rows.begin(), rows.end()}, 0};
  }

  void expect_like(const Trial& reference) const {
    for (const auto& [name, result] : results_) {
      EXPECT_LE(relative_error(result.first, reference.results_.at(name).first),
                result.second * tolerance(dtype_))
          << name << " of " << dtype_;
    }
  }

  Context ctx;

 private:
  DType dtype_;
  std::mt19937 random_{7};
  std::map<std::string, std::pair<std::vector<double>, int>> results_;
};

template <class Work>
void expect_like_reference(const Context& ctx, DType dtype, const Work& work) {
  Trial expected(Context::reference(), dtype);
  Trial actual(ctx, dtype);
  work(expected);
  work(actual);
  actual.expect_like(expected);
}

void pool_every_way(Trial& trial, const KernelRelation& relation, std::int64_t channels) {
  const Context& ctx = trial.ctx;
  const Array x = trial.random({relation.n_in(), channels});
  const Array weights = elementwise(ctx, trial.random({relation.n_kernels(), 1}),
                                    {.activation = {ActivationKind::sigmoid}})
                            .reshaped({relation.n_kernels()});
  trial.keep("sum", pool_features(ctx, relation, x));
  trial.keep("avg", pool_features(ctx, relation, x, PoolMode::avg));
  trial.keep("max", pool_features(ctx, relation, x, PoolMode::max), 0);
  trial.keep("weighted avg", pool_features(ctx, relation, x, PoolMode::avg, weights), 2);
  const ReducedRows maxima = max_pool_with_winners(ctx, relation, x);
  trial.keep("argmax", maxima);
  trial.keep("max grad",
             max_pool_grad(ctx, relation, trial.random(maxima.values.shape()), maxima.winners));
}

void convolve_in_groups(Trial& trial, const KernelRelation& relation, std::int64_t groups,
                        std::int64_t in_width, std::int64_t out_width) {
  const Array x = trial.random({relation.n_in(), groups * in_width});
  const Array weight = trial.random({relation.n_kernels(), in_width, groups * out_width});
  const Array bias = trial.random({groups * out_width});
  const Array grad = trial.random({relation.n_out(), groups * out_width});
  trial.keep("grouped", convolve(trial.ctx, relation, x, weight, bias, groups));
  trial.keep("weight grad", convolve_weight_grad(trial.ctx, relation, x, grad, {}, groups));
}

TEST_P(FastBackend, PoolingAndDepthwiseMatchTheReferenceBothWays) {
  std::mt19937 random(1);
  std::size_t i = 0;
  for (const RelationCase& c : random_relations(random, 4)) {
    const std::int64_t channels = kChannelCounts[i % kChannelCounts.size()];
    const DType dtype = kFloatTypes[i / kChannelCounts.size() % kFloatTypes.size()];
    const bool is_reversed = i++ % 5 < 2;
    SCOPED_TRACE(::testing::Message() << c << ", " << channels << " channels");
    expect_like_reference(ctx(), dtype, [&](Trial& trial) {
      const KernelRelation built = c.build(trial.ctx);
      const KernelRelation relation = is_reversed ? built.T() : built;
      pool_every_way(trial, relation, channels);
      convolve_in_groups(trial, relation, channels, 1, 1);
    });
  }
}

TEST_P(FastBackend, PoolingMatchesTheReferenceOverManyTilesAndPaddingRows) {
  std::mt19937 random(2);
  const Rows cells = random_cells(random, 3, 40'000, 48);
  const std::int32_t active = static_cast<std::int32_t>(cells.size()) - 300;
  // The last result is large enough to be written past the CPU's caches.
  for (const auto& [dtype, channels] : {std::pair{DType::float16, 32}, {DType::float32, 144}}) {
    expect_like_reference(ctx(), dtype, [&, channels = channels](Trial& trial) {
      const CoordinateSet set(trial.ctx, to_device(trial.ctx, host_coords(cells, 4)),
                              {.active_rows = to_device(trial.ctx, Array::borrow(&active, {1}))});
      const KernelRelation relation = build_submanifold_kernel_relation(trial.ctx, set).T();
      pool_every_way(trial, relation, channels);
      convolve_in_groups(trial, relation, channels, 1, 1);
      const Array x = trial.random({set.rows(), channels});
      const Array values = trial.random({3, channels});
      trial.keep("global sum", global_pool(trial.ctx, set, x));
      trial.keep("global avg", global_pool(trial.ctx, set, x, PoolMode::avg, 5));
      trial.keep("global max", global_max_pool_with_winners(trial.ctx, set, x));
      trial.keep("broadcast", broadcast(trial.ctx, set, values, BroadcastMode::mul, x));
    });
  }
}

TEST_P(FastBackend, GroupedAndNormalisedConvolutionMatchTheReference) {
  constexpr std::array<std::array<std::int64_t, 3>, 5> kGroups{
      {{2, 16, 8}, {3, 5, 7}, {8, 1, 2}, {8, 2, 1}, {6, 4, 4}}};
  std::mt19937 random(3);
  std::size_t i = 0;
  for (const RelationCase& c : random_relations(random, 2)) {
    const auto& shape = kGroups[i % kGroups.size()];
    SCOPED_TRACE(::testing::Message() << c << ", " << shape[0] << " groups");
    expect_like_reference(ctx(), kFloatTypes[i++ % kFloatTypes.size()], [&](Trial& trial) {
      const KernelRelation relation = c.build(trial.ctx);
      convolve_in_groups(trial, relation, shape[0], shape[1], shape[2]);
      const Array x = trial.random({relation.n_in(), 5});
      const Array weight = trial.random({relation.n_kernels(), 5, 9});
      trial.keep("normalised",
                 normalized_convolve(trial.ctx, relation, x, weight, trial.random({9})), 2);
    });
  }
}

TEST_P(EveryBackend, PoolingReadsFeaturesThatStartOffAVectorBoundary) {
  const Array values = array<float>({0, 1, 2, 3, 4, 10, 20, 30, 40});
  const SparseTensor x(line({0, 1}), values.slice(0, 1, 9).reshaped({2, 4}));
  EXPECT_THAT(floats(pool(ctx(), x, PoolMode::sum, halving_x()).feats()),
              ElementsAre(11, 22, 33, 44));
}

TEST_P(EveryBackend, MaxPoolingGivesTiesAndNanToTheLowestRow) {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  constexpr float kLowest = -std::numeric_limits<float>::infinity();
  const auto relation = build_kernel_relation(ctx(), line({1, 0, 2, 3, 5, 4, 7, 6}), halving_x());
  const Array feats = column({-2, -2, 9, kNan, kNan, kNan, kLowest, kLowest});
  const auto expected = ElementsAre(-2, IsNan(), IsNan(), kLowest);
  const ReducedRows maxima = max_pool_with_winners(ctx(), relation, feats);
  EXPECT_THAT(floats(maxima.values), expected);
  EXPECT_THAT(ints(maxima.winners), ElementsAre(0, 3, 4, 6));
  EXPECT_THAT(floats(pool_features(ctx(), relation, feats, PoolMode::max)), expected);
}

TEST_P(EveryBackend, UpsamplingWeighsTheCoarseCellsThatArePresent) {
  const SparseTensor x(line({0, 1}, {3, 1, 1}), column({3, 9}));
  const SparseTensor fine = trilinear_upsample(ctx(), x, line({-1, 0, 1, 2, 5, 6}), {3, 1, 1});
  EXPECT_THAT(floats(fine.feats()), Pointwise(DoubleNear(1e-5), {3, 3, 5, 7, 9, 0}));
  const KernelSpec spec{.size = {2, 1, 1}, .stride = {3, 1, 1}};
  EXPECT_THAT(floats(pool_transpose(ctx(), x, {}, spec).feats()), ElementsAre(3, 3, 9, 9));
}

TEST_P(EveryBackend, NormalisedConvolutionDividesByTheWeightsThatArePresent) {
  const SparseTensor x(line({0, 1}, {2, 1, 1}), column({5, 10}));
  const Array bias = array<float>({1});
  const Array three = array<float>({12, 3, 4}, {3, 1, 1});
  EXPECT_THAT(floats(normalized_subm_conv(ctx(), x, three, bias, {.size = {3, 1, 1}}).feats()),
              Pointwise(DoubleNear(1e-5), {55 / 5.0 + 1, 90 / std::sqrt(153.0) + 1}));
  const Array two = array<float>({-2, 4}, {2, 1, 1});
  const auto expected = Pointwise(DoubleNear(1e-5), {-4, 6, -9, 11});
  EXPECT_THAT(floats(normalized_conv_transpose(ctx(), x, two, bias, halving_x()).feats()),
              expected);
  EXPECT_THAT(
      floats(normalized_generative_conv_transpose(ctx(), x, two, bias, halving_x()).feats()),
      expected);
}

TEST_P(EveryBackend, CompressedRowsIncludeThoseWithNoEdge) {
  const KernelCsr csr =
      build_target_kernel_relation(ctx(), line({1, 0}), line({0, 9, 2}), {.size = {3, 1, 1}})
          .to_csr(ctx());
  EXPECT_THAT(ints(csr.indptr), ElementsAre(0, 2, 2, 3));
  EXPECT_THAT(ints(csr.indices), ElementsAre(1, 0, 0));
  EXPECT_THAT(ints(csr.kernel_ids), ElementsAre(1, 2, 0));
  EXPECT_EQ(csr.shape, (Shape{3, 2}));
}

}  // namespace
}  // namespace voxlace::test
