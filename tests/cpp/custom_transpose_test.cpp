#include "support.h"
#include "voxlace/linear.h"

namespace voxlace::test {
namespace {

using linear::Arrays;
using linear::CustomTranspose;
using linear::Types;
using ::testing::ElementsAre;

Types pairs(std::size_t count) { return {count, {{2}, DType::float32}}; }

/// Multiplies `lin` by `factor` and divides it by the number in `res`.
CustomTranspose::Function dividing(double factor) {
  return [factor](const Context& ctx, const Arrays& res, const Arrays& lin) {
    const double divisor = to_vector<float>(ctx, res[0])[0];
    return (factor / divisor * linear::identity(linear::types_of(lin)))(ctx, lin);
  };
}

Arrays never(const Context&, const Arrays&, const Arrays&) { throw std::logic_error("it ran"); }

CustomTranspose defined(const CustomTranspose::Function& function,
                        const CustomTranspose::Function& rule) {
  CustomTranspose both("function", function);
  both.def_transpose("rule", rule);
  return both;
}

TEST_P(EveryBackend, ACallRunsTheFunctionAndChecksItsResult) {
  const CustomTranspose f = defined(dividing(1), never);
  const Arrays res{array<float>({4})};
  const Arrays lin{array<float>({1, 2})};
  EXPECT_THAT(floats(f(ctx(), pairs(1), res, lin)[0]), ElementsAre(0.25, 0.5));
  for (const Types& wrong : {pairs(2), Types{{{3}}}, Types{{{2}, DType::float64}}})
    EXPECT_THAT([&] { return f(ctx(), wrong, res, lin); },
                Fails<TypeError>("returned [float32(2,)]"));
}

TEST_P(EveryBackend, TransposingRunsTheRuleEvenIfItIsWrong) {
  const auto map = defined(never, dividing(2)).bind(pairs(1), {array<float>({4})}, pairs(1));
  EXPECT_THAT(floats(map.T().apply(ctx(), array<float>({1, 1}))), ElementsAre(0.5, 0.5));
}

TEST_P(EveryBackend, ResGetsNoCotangent) {
  const Arrays res{array<float>({4}), array<float>({5, 6, 7})};
  const auto map = defined(never, dividing(1)).bind(pairs(1), res, pairs(1));
  EXPECT_EQ(linear::types_of(map.T()(ctx(), {array<float>({1, 1})})), pairs(1));
}

TEST_P(EveryBackend, AnUnusedOutputReachesTheRuleAsZeros) {
  const auto second = [](const Context&, const Arrays&, const Arrays& cotangents) {
    EXPECT_TRUE(cotangents[1].defined());
    return Arrays{cotangents[1]};
  };
  const auto map = defined(never, second).bind(pairs(2), {}, pairs(1));
  EXPECT_THAT(floats(map.T()(ctx(), {array<float>({1, 1}), Array()})[0]), ElementsAre(0, 0));
}

TEST_P(EveryBackend, ARulesResultIsLikeLinOrAPrefixOfIt) {
  const Array t = array<float>({1, 2});
  const auto transposed = [&](const Arrays& result) {
    const auto rule = [&](const Context&, const Arrays&, const Arrays&) { return result; };
    return defined(never, rule).bind(pairs(1), {}, pairs(3)).T()(ctx(), {t});
  };
  EXPECT_THAT(floats(transposed({t})[2]), ElementsAre(1, 2));
  EXPECT_THAT(floats(transposed({Array()})[2]), ElementsAre(0, 0));
  EXPECT_THAT(floats(transposed({t, Array(), t})[1]), ElementsAre(0, 0));
  EXPECT_THAT(([&] { return transposed({t, t}); }),
              Fails<TypeError>("[rule] must return [float32(2,), float32(2,), float32(2,)], but "
                               "returned [float32(2,), float32(2,)]"));
  EXPECT_THAT([&] { return transposed({array<float>({1})}); }, Fails<TypeError>("[rule]"));
}

TEST(CustomTranspose, TransposingWithNoRuleNamesTheFunction) {
  const auto map = CustomTranspose("lonely", never).bind(pairs(1), {}, pairs(1));
  EXPECT_THAT([&] { return (2.0 * map * map).T(); }, Fails("[lonely] has no rule"));
}

TEST_P(EveryBackend, TransposingTwiceGivesTheFunctionBack) {
  const Arrays res{array<float>({4})};
  const Array t = array<float>({1, 2});
  CustomTranspose f = defined(dividing(1), never);
  EXPECT_THAT(floats(f.bind(pairs(1), res, pairs(1)).T().T().apply(ctx(), t)),
              ElementsAre(0.25, 0.5));
  f.def_transpose("symmetric", [&](const Context& on, const Arrays& r, const Arrays& cotangents) {
    return f(on, pairs(1), r, cotangents);
  });
  EXPECT_THAT(floats(f.bind(pairs(1), res, pairs(1)).T().apply(ctx(), t)), ElementsAre(0.25, 0.5));
}

}  // namespace
}  // namespace voxlace::test
