#include <algorithm>
#include <cmath>
#include <limits>

#include "instruction_sets.h"
#include "relation_cases.h"
#include "voxlace/convolution.h"

// The CPU has other multiplications for inputs that are mostly zeros. Only its speed may show that.

namespace voxlace::test {
namespace {

/// Random float64 features, whose first `thin_rows` rows are zeros but for one value in twenty.
Array thinned(std::mt19937& random, const Shape& shape, std::int64_t thin_rows) {
  Array feats = random_array(random, shape, DType::float64);
  std::bernoulli_distribution is_kept(0.05);
  for (double& value : feats.span<double>().first(thin_rows * feats.cols()))
    value = is_kept(random) ? value : std::copysign(0.0, value);
  return feats;
}

TEST(CpuBackend, RowsOfMostlyZerosGiveTheSameBitsAloneAsAmongFullRows) {
  std::mt19937 random(1);
  const Context ctx;
  RelationCase c{.spec = {.size = {3, 1, 1}}, .input = random_cells(random, 3, 20, 3)};
  const KernelRelation alone = c.build(ctx);
  const KernelRelation reference = c.build(Context::reference());
  for (std::int64_t x = 0; x < 60; ++x) c.input.push_back({3, 2 * x, 0, 0});
  const KernelRelation among_full = c.build(ctx);
  for_each_instruction_set([&] {
    for (const DType dtype : kFloatTypes) {
      for (const int in : {16, 19, 64, 144}) {
        for (const int out : {3, 12, 20, 27, 40, 48, 56, 64, 80, 90, 112, 128, 150}) {
          SCOPED_TRACE(::testing::Message() << in << " to " << out << " channels of " << dtype);
          const Array feats =
              packed(ctx, thinned(random, {among_full.n_in(), in}, alone.n_in()), dtype);
          const Array thin = feats.slice(0, 0, alone.n_in());
          const Array weight = random_array(random, {3, in, out}, dtype);
          const Array bias = random_array(random, {out}, dtype);
          const auto actual = doubles_of(convolve(ctx, alone, thin, weight, bias));
          EXPECT_EQ(actual,
                    doubles_of(
                        convolve(ctx, among_full, feats, weight, bias).slice(0, 0, alone.n_out())));
          const auto expected =
              doubles_of(convolve(Context::reference(), reference, thin, weight, bias));
          EXPECT_LE(relative_error(actual, expected), tolerance(dtype));
        }
      }
    }
  });
}

TEST(CpuBackend, TilesFullOfRowsOfMostlyZerosEqualTheReference) {
  std::mt19937 random(2);
  const RelationCase c{.spec = {.size = {1, 1, 3}}, .input = random_cells(random, 3, 2500, 16)};
  const KernelRelation relation = c.build(Context());
  const Array feats =
      packed(Context(), thinned(random, {relation.n_in(), 80}, relation.n_in()), DType::float32);
  const Array weight = random_array(random, {3, 80, 136}, DType::float32);
  const auto expected =
      doubles_of(convolve(Context::reference(), c.build(Context::reference()), feats, weight));
  for_each_instruction_set([&] {
    EXPECT_LE(relative_error(doubles_of(convolve(Context(), relation, feats, weight)), expected),
              tolerance(DType::float32));
  });
}

TEST(CpuBackend, ZerosHideNoInfinityOrNaN) {
  constexpr std::int64_t kChannels = 128;
  constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
  const Context ctx;
  const KernelRelation relation =
      RelationCase{.input = {{0, 0, 0, 0}, {0, 1, 0, 0}, {0, 5, 0, 0}}}.build(ctx);
  const auto nans_of = [&](const Array& feats, const Array& weight, DType dtype) {
    const Array out =
        convolve(ctx, relation, packed(ctx, feats, dtype), packed(ctx, weight, dtype));
    return std::ranges::count_if(doubles_of(out), [](double value) { return std::isnan(value); });
  };
  for_each_instruction_set([&] {
    for (const DType dtype : kFloatTypes) {
      const Array feats = ctx.zeros({3, kChannels}, DType::float64);
      const Array weight = ctx.zeros({27, kChannels, kChannels}, DType::float64);
      double& centre_weight = weight.data<double>()[14 * kChannels * kChannels - 1];
      for (const double fault : {kNaN, -std::numeric_limits<double>::infinity()}) {
        centre_weight = fault;
        EXPECT_EQ(nans_of(feats, weight, dtype), 3) << "one channel of each row, in " << dtype;
      }
      centre_weight = 0;
      feats.data<double>()[70] = kNaN;
      EXPECT_EQ(nans_of(feats, weight, dtype), 2 * kChannels) << "two neighbours, in " << dtype;
    }
  });
}

}  // namespace
}  // namespace voxlace::test
