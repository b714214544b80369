#include "voxlace/norm_training.h"

#include <cmath>
#include <limits>

#include "support.h"

namespace voxlace::test {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::Pointwise;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

TEST_P(EveryBackend, TrainingANormGivesValuesStatisticsAndGradientsFoundByHand) {
  // The mean is 4 and the variance 6, so the real rows become -3/4, 0 and 3/4.
  const Array feats = array<double>({1, 4, 7, kNan}, {4, 1});
  const NormTraining norm{.weight = array<double>({8}),
                          .bias = array<double>({1}),
                          .eps = 10,
                          .relu = true,
                          .active_rows = array<std::int32_t>({3})};
  const RunningStatistics running{array<double>({8}), array<double>({1}), array<std::int64_t>({5}),
                                  0.25};
  const TrainedNorm trained = train_batch_norm(ctx(), feats, norm, running);
  EXPECT_THAT(floats(trained.out), ElementsAre(0, 1, 7, 0));
  EXPECT_THAT(floats(repeat_batch_norm(ctx(), feats, norm, trained.factors)),
              ElementsAre(0, 1, 7, 0));
  EXPECT_THAT(floats(running.mean), ElementsAre(7));
  EXPECT_THAT(floats(running.var), ElementsAre(3));
  EXPECT_THAT(to_vector<std::int64_t>(ctx(), running.batches), ElementsAre(6));

  const NormGrads grads = batch_norm_grads(ctx(), feats, norm, trained.factors,
                                           array<double>({100, 2, 16, kNan}, {4, 1}));
  EXPECT_THAT(floats(grads.bias), ElementsAre(18));
  EXPECT_THAT(floats(grads.weight), ElementsAre(12));
  EXPECT_THAT(floats(grads.feats), Pointwise(DoubleNear(1e-12), {-6, -8, 14, 0}));
}

TEST_P(EveryBackend, TrainingANormMatchesTheReferenceInEveryShapeAndType) {
  std::mt19937 random(8);
  const Context reference = Context::reference();
  for (const DType dtype : kFloatTypes) {
    for (const Shape& shape : {Shape{9000, 1}, Shape{700, 13}, Shape{1301, 96}, Shape{9, 2056},
                               Shape{1100, 257}, Shape{66'000, 16}}) {
      const Array feats = random_array(random, shape, dtype);
      const Array grad = random_array(random, shape, dtype);
      const Array weight = random_array(random, {shape[1]}, dtype);
      const Array bias = random_array(random, {shape[1]}, accumulator_of(dtype));
      const auto run = [&](const Context& on) {
        const NormTraining norm{.weight = to_device(on, weight), .bias = to_device(on, bias)};
        const RunningStatistics running{on.zeros({shape[1]}, accumulator_of(dtype)),
                                        on.zeros({shape[1]}, dtype)};
        const Array rows = to_device(on, feats);
        const auto [out, factors] = train_batch_norm(on, rows, norm, running);
        EXPECT_EQ(doubles_of(repeat_batch_norm(on, rows, norm, factors), on), doubles_of(out, on));
        const NormGrads grads = batch_norm_grads(on, rows, norm, factors, to_device(on, grad));
        return std::vector{out, grads.feats, grads.weight, grads.bias, running.mean, running.var};
      };
      const std::vector<Array> actual = run(ctx());
      std::vector<Array> expected = run(reference);
      expected[0] = batch_norm(reference, feats, {.weight = weight, .bias = bias});
      for (std::size_t i = 0; i < actual.size(); ++i) {
        EXPECT_EQ(actual[i].dtype(), expected[i].dtype());
        EXPECT_LE(relative_error(floats(actual[i]), floats(expected[i])), tolerance(dtype))
            << dtype << shape << i;
      }
    }
  }
}

TEST_P(EveryBackend, TrainingANormKeepsTheVarianceOfValuesFarFromZero) {
  std::vector<float> values(5000, 1e5 - 1);
  std::fill(values.begin() + 2500, values.end(), 1e5 + 1);
  const Array factors = train_batch_norm(ctx(), column(values), {.eps = 3}).factors;
  EXPECT_THAT(floats(factors), Pointwise(DoubleNear(0.01), {1e5, 0.5, 0.0, 0.5}));
}

TEST_P(EveryBackend, TrainingANormKeepsADeviationOfAFewLastBits) {
  std::mt19937 random(3);
  std::normal_distribution<float> draw(1e4F, 0.01F);
  for (const int rows : {300, 70'000}) {
    std::vector<float> values(rows);
    for (float& value : values) value = draw(random);
    double mean = 0;
    double variance = 0;
    for (const double value : values) mean += value / rows;
    for (const double value : values) variance += (value - mean) * (value - mean) / rows;
    std::vector<double> expected(values.begin(), values.end());
    for (double& value : expected) value = (value - mean) / std::sqrt(variance + 1e-5);
    EXPECT_THAT(floats(train_batch_norm(ctx(), column(values)).out),
                Pointwise(DoubleNear(1e-4), expected));
  }
}

TEST_P(EveryBackend, TrainingANormOnFewerThanTwoRowsLeavesItsStatistics) {
  const NormTraining norm{.weight = array<float>({2}), .bias = array<float>({3})};
  const RunningStatistics running{array<float>({8}), array<float>({1})};
  EXPECT_THAT(floats(train_batch_norm(ctx(), column({5}), norm, running).out), ElementsAre(3));
  const Array factors = train_batch_norm(ctx(), column({}), norm, running).factors;
  EXPECT_THAT(floats(running.mean), ElementsAre(8));
  EXPECT_THAT(floats(running.var), ElementsAre(1));
  EXPECT_THAT(floats(batch_norm_grads(ctx(), column({}), norm, factors, column({})).weight),
              ElementsAre(0));
}

TEST_P(EveryBackend, TrainingANormRefusesWhatDoesNotFit) {
  const Array feats = array<float>({1, 2, 3, 4}, {2, 2});
  const auto with = [&](const RunningStatistics& running) {
    return [&, running] { return train_batch_norm(ctx(), feats, {}, running); };
  };
  EXPECT_THAT(with({.mean = array<float>({1})}), Fails("mean must have shape (2"));
  EXPECT_THAT(with({.batches = array<std::int64_t>({1, 2})}), Fails("one number"));
  EXPECT_THAT(with({.momentum = kNan}), Fails("momentum must be finite"));
  EXPECT_THROW(static_cast<void>(with({.var = array<double>({1, 2})})()), TypeError);
  EXPECT_THAT([&] { return batch_norm_grads(ctx(), feats, {}, feats, feats); },
              Fails("factors must have shape (2, 4)"));
}

}  // namespace
}  // namespace voxlace::test
