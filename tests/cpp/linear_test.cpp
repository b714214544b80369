#include "voxlace/linear.h"

#include "support.h"
#include "voxlace/convolution.h"

namespace voxlace::test {
namespace {

using linear::Arrays;
using linear::as_map;
using linear::check_transpose;
using linear::LinearMap;
using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::Pointwise;
using Complex = std::complex<double>;

auto IsNear(const std::vector<double>& values) { return Pointwise(DoubleNear(1e-6), values); }

TEST_P(EveryBackend, MapsComposeAndTransposeByTheirParts) {
  const LinearMap a = as_map(ctx(), array<double>({1, 2, 0, 0, 1, 3}, {2, 3}));
  const LinearMap b =
      as_map(CSR::fromdense(ctx(), array<double>({0, 1, 2, 0}, {2, 2})).tocoo(ctx()));
  const Array x = array<double>({1, 1, 2});
  const Array y = array<double>({1, -1});
  const LinearMap sum = b * a - 2.0 * a;
  EXPECT_THAT(floats(sum.apply(ctx(), x)), ElementsAre(1, -8));
  EXPECT_THAT(floats(sum.T().apply(ctx(), y)), ElementsAre(-4, -5, 9));

  const LinearMap stacked = linear::stack({a, linear::identity(a.in_types())});
  EXPECT_THAT(floats(stacked(ctx(), {x})[0]), ElementsAre(3, 7));
  EXPECT_THAT(floats(stacked.T()(ctx(), {y, x})[0]), ElementsAre(2, 2, -1));
  const LinearMap blocks = linear::block_diagonal({stacked, b});
  EXPECT_THAT(floats(blocks(ctx(), {x, y})[2]), ElementsAre(-1, 2));
  EXPECT_LT(check_transpose(ctx(), blocks), 1e-14);

  EXPECT_THAT([&] { return a * a; }, Fails<TypeError>("[float64(3,)] and [float64(2,)]"));
  EXPECT_THAT([&] { return a + b; }, Fails<TypeError>("inputs must agree"));
  EXPECT_THAT([&] { return Complex(0, 1) * a; }, Fails<TypeError>("complex factor"));
  EXPECT_THAT([&] { return a.apply(ctx(), y); }, Fails<TypeError>("takes [float64(3,)]"));
}

TEST_P(EveryBackend, OperatorsAreMapsWithTrueTransposes) {
  std::mt19937 random(2);
  const auto values = [&](const Shape& shape) {
    return to_device(ctx(), random_array(random, shape, DType::float64));
  };
  const CoordinateSet set(ctx(), coords(random_cells(random, 3, 60, 5)));
  const KernelRelation relation = build_kernel_relation(ctx(), set, {.stride = 2});
  const linear::Channels channels{3, DType::float64};
  const Array weight = values({27, 2, 6});
  for (const LinearMap& map :
       {linear::convolution(ctx(), relation, weight),
        linear::convolution(ctx(), relation, values({6, 3, 3, 3, 2}), 3),
        linear::pooling(ctx(), relation, PoolMode::sum, channels),
        linear::pooling(ctx(), relation, PoolMode::avg, channels),
        linear::gather(ctx(), relation, channels),
        linear::gather(build_knn_relation(ctx(), {values({9, 3})}, {}, {.k = 2}), channels),
        linear::tridiagonal_inverse({values({7}), values({2, 7}), values({7})}, 3),
        as_map(CSR::fromdense(ctx(), values({2, 3, 4})), 5)}) {
    EXPECT_LT(check_transpose(ctx(), map), 1e-11) << map.name();
  }
  const Array feats = values({set.rows(), 2});
  EXPECT_EQ(floats(linear::convolution(ctx(), relation, weight).apply(ctx(), feats)),
            floats(convolve(ctx(), relation, feats, weight)));
  EXPECT_THAT([&] { return linear::pooling(ctx(), relation, PoolMode::max); }, Fails("not linear"));
}

TEST_P(EveryBackend, CheckTransposeFindsAWrongRule) {
  const auto same = [](const Context&, const Arrays& x) { return x; };
  const linear::Types types{{{100}, DType::float32}};
  const LinearMap wrong("wrong", types, types, 1.01 * linear::identity(types), same);
  EXPECT_THAT([&] { return check_transpose(ctx(), wrong); }, Fails("wrong has a relative error"));
}

TEST_P(EveryBackend, SolversSolveOrSayWhyNot) {
  const LinearMap a = as_map(ctx(), array<double>({2, -1, 0, -1, 2, -1, 0, -1, 2}, {3, 3}));
  const Arrays b{array<double>({0, 0, 4})};
  const linear::Solution solved = linear::cg(ctx(), a, b);
  EXPECT_TRUE(solved.converged());
  EXPECT_EQ(solved.iterations, 3);
  EXPECT_THAT(floats(solved.x[0]), IsNear({1, 2, 3}));
  const linear::Solution cut = linear::cg(ctx(), a, b, {.max_iterations = 1});
  EXPECT_EQ(cut.outcome, linear::Outcome::iteration_limit);
  EXPECT_DOUBLE_EQ(cut.residual, 2);

  const LinearMap same = linear::identity(a.in_types());
  const linear::Solution mean =
      linear::lsqr(ctx(), linear::stack({same, same}), {b[0], array<double>({2, 4, 0})});
  EXPECT_TRUE(mean.converged());
  EXPECT_THAT(floats(mean.x[0]), IsNear({1, 2, 2}));
  EXPECT_NEAR(mean.residual, std::sqrt(18), 1e-9);
  EXPECT_THAT([&] { return linear::cg(ctx(), a, {array<float>({1})}); },
              Fails<TypeError>("b must be"));
}

TEST_P(EveryBackend, ComplexMapsTransposeWithoutConjugating) {
  const LinearMap turn = Complex(0, 2) * linear::identity({{{1}, DType::complex128}});
  const Array x = array<Complex>({{1, 3}});
  EXPECT_THAT(to_vector<Complex>(ctx(), turn.T().apply(ctx(), x)), ElementsAre(Complex(-6, 2)));
  const Complex solved = to_vector<Complex>(ctx(), linear::lsqr(ctx(), turn, {x}).x[0])[0];
  EXPECT_LT(std::abs(solved - Complex(1.5, -0.5)), 1e-12);
}

}  // namespace
}  // namespace voxlace::test
