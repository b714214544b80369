#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <limits>

#include "support.h"
#include "voxlace/features.h"
#include "voxlace/rows.h"

namespace voxlace::test {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::IsNan;

template <class Half>
void expect_round_to_nearest_even(std::uint16_t infinity) {
  for (std::uint16_t bits = 0; bits + 1 < infinity; ++bits) {
    const float low = same_bits<Half>(bits);
    const float high = same_bits<Half>(static_cast<std::uint16_t>(bits + 1));
    const float middle = low + (high - low) / 2;
    ASSERT_EQ(Half(-low).bits, bits | 0x8000);
    ASSERT_EQ(Half(std::nextafter(middle, low)).bits, bits);
    ASSERT_EQ(Half(middle).bits, bits + bits % 2);
    ASSERT_EQ(Half(std::nextafter(middle, high)).bits, bits + 1);
  }
  EXPECT_EQ(Half(std::numeric_limits<float>::max()).bits, infinity);
  EXPECT_TRUE(std::isnan(static_cast<float>(Half(std::numeric_limits<float>::quiet_NaN()))));
}

TEST(HalfTypes, RoundToNearestEven) {
  expect_round_to_nearest_even<Float16>(0x7c00);
  expect_round_to_nearest_even<BFloat16>(0x7f80);
  EXPECT_EQ(static_cast<float>(same_bits<Float16>(std::uint16_t{0x7bff})), 65504);
  EXPECT_EQ(static_cast<float>(same_bits<Float16>(std::uint16_t{1})), 0x1p-24F);
}

TEST(Threads, WorkInAForkedChild) {
  const auto fills = [] {
    return Context().zeros({1 << 23}, DType::int32).span<std::int32_t>().size() == 1U << 23;
  };
  ASSERT_TRUE(fills());
  const pid_t child = fork();
  if (child == 0) _exit(fills() ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST_P(EveryBackend, RunningOutOfMemoryLeavesTheDeviceUsable) {
  EXPECT_THROW(std::ignore = ctx().empty({std::int64_t{1} << 50}, DType::uint8), OutOfMemoryError);
  EXPECT_THAT(floats(ctx().zeros({2}, DType::float16)), ElementsAre(0, 0));
}

TEST_P(EveryBackend, PoolsReuseReleasedBlocks) {
  const Context pooled(ctx().device(), nullptr, make_pool_allocator(ctx().device()));
  const void* first = pooled.empty({1 << 20}, DType::float32).address();
  EXPECT_EQ(pooled.empty({1 << 20}, DType::float32).address(), first);
}

TEST_P(EveryBackend, CopiesFollowStridesAndConvert) {
  const Array values = array<float>({0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}, {2, 3, 2});
  EXPECT_THAT(floats(packed(ctx(), values.swapaxes(0, 2).slice(1, 1, 3), DType::bfloat16)),
              ElementsAre(2, 8, 4, 10, 3, 9, 5, 11));
  const std::array parts{column({1, 2}), array<float>({3, 4, 5, 6}, {2, 2})};
  EXPECT_THAT(floats(cat_channels(ctx(), parts)), ElementsAre(1, 3, 4, 2, 5, 6));
}

TEST_P(EveryBackend, ElementwiseScalesShiftsAddsAndActivates) {
  const auto activated = [&](ActivationKind kind) {
    return floats(
        elementwise(ctx(), column({-1, 0}),
                    {array<double>({2}), array<float>({3}), column({-2, -1}), {kind, 0.25}}));
  };
  const auto near = [](double a, double b) {
    return ElementsAre(DoubleNear(a, 1e-6), DoubleNear(b, 1e-6));
  };
  EXPECT_THAT(activated(ActivationKind::none), near(-1, 2));
  EXPECT_THAT(activated(ActivationKind::relu), near(0, 2));
  EXPECT_THAT(activated(ActivationKind::leaky_relu), near(-0.25, 2));
  EXPECT_THAT(activated(ActivationKind::silu), near(-0.2689414, 1.7615942));
  EXPECT_THAT(activated(ActivationKind::gelu), near(-0.1586553, 1.9544997));
  EXPECT_THAT(activated(ActivationKind::sigmoid), near(0.2689414, 0.8807971));
  EXPECT_THAT(activated(ActivationKind::tanh), near(-0.7615942, 0.9640276));
}

TEST_P(EveryBackend, AReluPassesTheGradientWhereItsResultIsNotZero) {
  for (const DType dtype : kFloatTypes) {
    const auto typed = [&](const std::vector<float>& values) {
      return packed(ctx(), column(values), dtype);
    };
    EXPECT_THAT(floats(relu_grad(ctx(), typed({2, 0, -0.0F, NAN, 0}), typed({-3, 4, 5, 6, NAN}))),
                ElementsAre(-3, 0, 0, 6, 0));
  }
  EXPECT_THAT([&] { return relu_grad(ctx(), column({1}), column({1, 2})); }, Fails("grad"));
}

TEST_P(EveryBackend, ArgmaxTakesTheFirstGreatestChannel) {
  const Array scores = array<float>({1, 3, 3, -1, -2, -3}, {2, 3});
  EXPECT_THAT(ints(argmax_channels(ctx(), scores)), ElementsAre(1, 0));
  EXPECT_THAT(ints(argmax_channels(ctx(), scores, array<std::int32_t>({1, -1, 0, 2}))),
              ElementsAre(0, -1, 1, -1));
}

TEST_P(EveryBackend, ReducingRowsTransposesGatheringThem) {
  const RowMap map{array<std::int32_t>({2, 0, 2, -1, 9, 0}, {3, 2}), 3,
                   array<float>({1, 2, 3, 4, 5, 6}, {3, 2})};
  EXPECT_THAT(floats(gather_rows(ctx(), map, column({1, 10, 100}))), ElementsAre(102, 300, 6));
  EXPECT_THAT(floats(reduce_rows(ctx(), map, column({1, 10, 100})).values),
              ElementsAre(602, 0, 31));
}

TEST_P(EveryBackend, MaxKeepsTheLowestOfTiedRowsAndNan) {
  const RowMap map{array<std::int32_t>({0, 0, 0, 2, 2}), 3};
  const ReducedRows out =
      reduce_rows(ctx(), map, column({-3, -1, -1, 5, std::nanf("")}), Reduction::max);
  EXPECT_THAT(floats(out.values), ElementsAre(-1, 0, IsNan()));
  EXPECT_THAT(ints(out.winners), ElementsAre(1, -1, 4));
}

}  // namespace
}  // namespace voxlace::test
