#include "voxlace/tridiagonal.h"

#include <cmath>

#include "instruction_sets.h"
#include "support.h"

namespace voxlace::test {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::IsNan;
using ::testing::Pointwise;

TEST_P(EveryBackend, TridiagonalSolvePivotsPastAZeroDiagonal) {
  const Tridiagonal a{array<double>({NAN, 1}), array<double>({0, 0}), array<double>({2, NAN})};
  const Array b = array<double>({6, 5});
  EXPECT_THAT(floats(tridiagonal_solve(ctx(), a, b)), ElementsAre(5, 3));
  EXPECT_THAT(floats(tridiagonal_solve(ctx(), a, b, {.transpose = true})), ElementsAre(2.5, 6));
}

TEST_P(EveryBackend, TridiagonalSolveGivesNanForASingularSystemAlone) {
  const Tridiagonal a{array<float>({0, 1}), array<float>({0, 0, 1, 1}, {2, 2}),
                      array<float>({1, 0})};
  const Array b = array<float>({2, 3});
  EXPECT_THAT(floats(tridiagonal_solve(ctx(), a, b)), ElementsAre(3, 2, IsNan(), IsNan()));
  EXPECT_THAT([&] { return tridiagonal_solve(ctx(), a, b, {.check = true}); },
              Fails("index 1 is singular"));
}

TEST_P(EveryBackend, TridiagonalSolveOverwritesOnlyWhenAllowed) {
  const Tridiagonal a{array<float>({0, 1}), array<float>({2, 3}), array<float>({1, 0})};
  const Array b = array<float>({4, 7});
  EXPECT_NE(tridiagonal_solve(ctx(), a, b).address(), b.address());
  EXPECT_EQ(tridiagonal_solve(ctx(), a, b, {.overwrite_b = true}).address(), b.address());
  EXPECT_THAT(floats(b), Pointwise(DoubleNear(1e-6), {1, 2}));
}

TEST(TridiagonalSolve, GivesTheReferencesBitsWithEveryInstructionSet) {
  std::mt19937 random(1);
  for_each_instruction_set([&] {
    for (const Shape& shape : {Shape{37, 45, 1}, Shape{5, 3, 2}, Shape{2, 19, 300}}) {
      const auto band = [&] { return random_array(random, {shape[0], shape[1]}, DType::float64); };
      const Tridiagonal a{band(), band(), band()};
      const Array b = random_array(random, shape, DType::float64);
      const auto solve = [&](const Context& ctx) {
        return to_vector<double>(ctx, tridiagonal_solve(ctx, a, b));
      };
      EXPECT_EQ(solve(Context()), solve(Context::reference()));
    }
  });
}

}  // namespace
}  // namespace voxlace::test
