#include "voxlace/layers.h"

#include <cmath>
#include <limits>

#include "support.h"

namespace voxlace::test {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::Pointwise;

constexpr std::size_t kRows = 700;
constexpr std::size_t kChannels = 13;

/// Normalises each run of `count` values, `step` apart, that starts at a multiple of `pitch`.
std::vector<double> normalised(std::vector<double> values, std::size_t count, std::size_t step,
                               std::size_t pitch, bool centres) {
  for (std::size_t run = 0; run < values.size() / count; ++run) {
    const auto at = [&](std::size_t i) -> double& { return values[run * pitch + i * step]; };
    const auto size = static_cast<double>(count);
    double mean = 0;
    double variance = 0;
    for (std::size_t i = 0; centres && i < count; ++i) mean += at(i) / size;
    for (std::size_t i = 0; i < count; ++i) variance += std::pow(at(i) - mean, 2) / size;
    for (std::size_t i = 0; i < count; ++i) at(i) = (at(i) - mean) / std::sqrt(variance + 0.01);
  }
  return values;
}

TEST_P(EveryBackend, NormsMatchPlainArithmetic) {
  std::mt19937 random(6);
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32, DType::float64}) {
    const Array feats = to_device(ctx(), random_array(random, {kRows, kChannels}, dtype));
    const Norm norm{.weight = to_device(ctx(), random_array(random, {kChannels}, dtype)),
                    .bias = to_device(ctx(), random_array(random, {kChannels}, DType::float32)),
                    .eps = 0.01};
    const auto expect = [&](const Array& actual, std::vector<double> expected) {
      const std::vector<double> weight = floats(norm.weight);
      const std::vector<double> bias = floats(norm.bias);
      for (std::size_t i = 0; i < expected.size(); ++i)
        expected[i] = expected[i] * weight[i % kChannels] + bias[i % kChannels];
      EXPECT_LE(relative_error(floats(actual), expected), tolerance(dtype)) << dtype;
    };
    const std::vector<double> values = floats(feats);
    expect(batch_norm(ctx(), feats, norm), normalised(values, kRows, kChannels, 1, true));
    expect(layer_norm(ctx(), feats, norm), normalised(values, kChannels, 1, kChannels, true));
    expect(rms_norm(ctx(), feats, norm), normalised(values, kChannels, 1, kChannels, false));
  }
}

TEST_P(EveryBackend, AnEpilogueTakesANormThenAnAdditionThenARelu) {
  const Norm norm{column({3}).reshaped({1}), column({1}).reshaped({1}), column({2}).reshaped({1}),
                  column({3}).reshaped({1}), 1};
  const Epilogue steps{column({10, 0, 1}), true, norm_factors(ctx(), norm, DType::float32)};
  EXPECT_THAT(floats(apply_epilogue(ctx(), column({0, 0, 6}), steps)), ElementsAre(8, 0, 8));
  EXPECT_THAT(floats(apply_epilogue_over(ctx(), column({0, 0, 6}), steps)), ElementsAre(8, 0, 8));
  EXPECT_THAT([&] { return apply_epilogue(ctx(), column({0}), steps); }, Fails("residual"));
  const Array wider = column({0, 0}).reshaped({1, 2});
  EXPECT_THAT([&] { return apply_epilogue(ctx(), wider, {.norm = steps.norm}); }, Fails("norm"));
  EXPECT_THAT([&] { return apply_epilogue(ctx(), column({0}), {}); }, Fails("needs a norm"));
  EXPECT_THAT([&] { return norm_factors(ctx(), {}, DType::float32); }, Fails("needs a mean"));
}

TEST_P(EveryBackend, AnEpilogueWithANormHasTheBitsOfSeparateSteps) {
  std::mt19937 random(8);
  const auto drawn = [&](const Shape& shape, DType dtype) {
    return to_device(ctx(), random_array(random, shape, dtype));
  };
  const Array cells = coords(random_cells(random, 3, 500, 8));
  for (const DType dtype : kFloatTypes) {
    for (const std::int64_t channels : {1, 13, 16, 40, 96, 136, 256}) {
      const SparseTensor x(ctx(), cells, drawn({cells.rows(), 24}, dtype));
      const KernelRelation relation =
          x.coord_manager().submanifold_kernel_relation(ctx(), x.coord_key(), {});
      const PackedWeight weight =
          pack_weight(ctx(), drawn({27, 24, channels}, dtype), drawn({channels}, dtype), dtype);
      const Norm norm{drawn({channels}, dtype), drawn({channels}, dtype), drawn({channels}, dtype),
                      drawn({channels}, dtype), 2};
      const Array plain = convolve(ctx(), relation, x.feats(), weight);
      const Array factors = norm_factors(ctx(), norm, dtype);
      for (const Array& residual : {Array(), drawn(plain.shape(), dtype)}) {
        for (const bool relu : {false, true}) {
          const Activation last{relu ? ActivationKind::relu : ActivationKind::none};
          const std::vector<double> apart = floats(elementwise(
              ctx(), batch_norm(ctx(), plain, norm), {.residual = residual, .activation = last}));
          const Epilogue steps{residual, relu, factors};
          EXPECT_EQ(floats(convolve(ctx(), relation, x.feats(), weight, steps)), apart);
          EXPECT_EQ(floats(apply_epilogue(ctx(), plain, steps)), apart);
        }
      }
    }
  }
}

TEST_P(EveryBackend, BatchNormAppliesGivenStatisticsOfAnyType) {
  std::mt19937 random(7);
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32, DType::float64}) {
    for (const Shape& shape : {Shape{0, 8}, Shape{700, 13}, Shape{301, 96}, Shape{2200, 257}}) {
      const auto drawn = [&](const Shape& size, DType type) {
        return to_device(ctx(), random_array(random, size, type));
      };
      const Array feats = drawn(shape, dtype);
      const Norm norm{.weight = drawn({shape[1]}, DType::float32),
                      .mean = drawn({shape[1]}, dtype),
                      .var = drawn({shape[1]}, DType::float16),
                      .eps = 8};
      const std::vector<double> weight = floats(norm.weight);
      const std::vector<double> mean = floats(norm.mean);
      const std::vector<double> var = floats(norm.var);
      std::vector<double> expected = floats(feats);
      for (std::size_t i = 0; i < expected.size(); ++i) {
        const std::size_t channel = i % mean.size();
        expected[i] = (expected[i] - mean[channel]) / std::sqrt(var[channel] + 8) * weight[channel];
      }
      EXPECT_LE(relative_error(floats(batch_norm(ctx(), feats, norm)), expected), tolerance(dtype))
          << dtype << shape;
    }
  }
}

TEST_P(EveryBackend, BatchNormMeasuresOnlyRealRowsAndWhatIsNotGiven) {
  const Array feats = column({1e6 + 1, 1e6 + 5, std::numeric_limits<float>::quiet_NaN()});
  const auto first_two = [&](Norm norm) {
    norm.eps = 12;
    return floats(batch_norm(ctx(), feats, norm, array<std::int32_t>({2})).slice(0, 0, 2));
  };
  const Array mean = array<double>({1e6});
  const Array var = array<double>({52});
  EXPECT_THAT(first_two({}), ElementsAre(-0.5, 0.5));
  EXPECT_THAT(first_two({.mean = mean}), ElementsAre(0.25, 1.25));
  EXPECT_THAT(first_two({.var = var}), ElementsAre(-0.25, 0.25));
  EXPECT_THAT(first_two({.mean = mean, .var = var}), ElementsAre(0.125, 0.625));
  EXPECT_EQ(batch_norm(ctx(), column({})).rows(), 0);
  EXPECT_THAT([&] { return layer_norm(ctx(), feats, {.mean = mean}); }, Fails("only batch_norm"));
}

TEST_P(EveryBackend, LinearMultipliesByTheTransposedWeight) {
  const SparseTensor x(line({5, 4}), array<float>({1, 2, 3, 4}, {2, 2}));
  const Array weight = array<float>({1, 10, 100, 0, 0, -1}, {3, 2});
  EXPECT_THAT(floats(linear_layer(ctx(), x, weight, array<float>({0, 1, 2})).feats()),
              ElementsAre(21, 101, 0, 43, 301, -2));
  EXPECT_THAT([&] { return linear_layer(ctx(), x, weight.swapaxes(0, 1)); }, Fails("(C_out, 2)"));
}

TEST_P(EveryBackend, SmoothActivationsStayFiniteFarFromZero) {
  const auto expect = [&](const Activation& activation, const std::vector<double>& expected) {
    const Array out = elementwise(ctx(), column({-500, -1, 2, 500}), {.activation = activation});
    EXPECT_THAT(floats(out), Pointwise(DoubleNear(1e-6), expected));
  };
  expect({ActivationKind::gelu_tanh}, {0, -0.1588080, 1.9545977, 500});
  expect({ActivationKind::gelu_fast}, {0, -0.1542042, 1.9356586, 500});
  expect({.kind = ActivationKind::softplus, .threshold = 1e9}, {0, 0.3132617, 2.1269280, 500});
  expect({.kind = ActivationKind::softplus, .beta = 2, .threshold = 3}, {0, 0.0634640, 2, 500});
}

}  // namespace
}  // namespace voxlace::test
