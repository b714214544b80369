#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <thread>

#include "relation_cases.h"
#include "voxlace/manager.h"

namespace voxlace::test {
namespace {

using ::testing::ElementsAre;
using Site = std::vector<std::int64_t>;
using Edge = std::array<std::int32_t, 3>;

constexpr std::int64_t kLargest = 2147483647;

KernelSpec along_x(int size, int stride) {
  return {.size = {size, 1, 1}, .stride = {stride, 1, 1}};
}

/// (output row, tap, input row), in the relation's order.
std::vector<Edge> edges_of(const Context& ctx, const KernelRelation& relation) {
  const KernelEdges edges = relation.edges(ctx);
  const auto in = to_vector<std::int32_t>(ctx, edges.in_rows);
  const auto out = to_vector<std::int32_t>(ctx, edges.out_rows);
  const auto taps = to_vector<std::int32_t>(ctx, edges.kernel_ids);
  std::vector<Edge> all;
  all.reserve(in.size());
  for (std::size_t i = 0; i < in.size(); ++i) all.push_back({out[i], taps[i], in[i]});
  return all;
}

/// The output set, straight from its definition.
Rows expected_output(const RelationCase& c) {
  if (c.kind == Kind::target) return c.target;
  if (c.kind == Kind::submanifold || (c.kind == Kind::forward && c.spec.stride.all_equal(1)))
    return c.input;
  const auto offsets = kernel_offsets(c.spec, c.dims);
  std::set<Site> sites;
  for (const Site& from : c.input) {
    for (auto offset = offsets.begin(); offset != offsets.end(); offset += c.dims) {
      Site site{from[0]};
      for (int axis = 0; axis < c.dims; ++axis) {
        const auto at = static_cast<double>(from[static_cast<std::size_t>(axis) + 1]);
        const double shift = offset[axis] - c.spec.padding[axis];
        const double stride = c.spec.stride[axis];
        double value = c.is_fine_to_coarse() ? (at - shift) / stride : at * stride + shift;
        if (c.kind == Kind::forward) value = std::floor(at / stride);
        if (value == std::floor(value)) site.push_back(static_cast<std::int64_t>(value));
      }
      if (site.size() == from.size()) sites.insert(site);
    }
  }
  return {sites.begin(), sites.end()};
}

TEST(KernelOffsets, CentreOddAxesAndStartEvenOnesAtZero) {
  EXPECT_THAT(kernel_offsets({.size = {3, 2}, .dilation = {2, 1}}, 2),
              ElementsAre(-2, 0, -2, 1, 0, 0, 0, 1, 2, 0, 2, 1));
  EXPECT_THAT([] { return kernel_offsets({.size = 0}, 3); }, Fails("kernel_size"));
  EXPECT_THAT([] { return kernel_offsets({.size = 65536}, 4); }, Fails("kMaxTaps"));
  EXPECT_THAT([] { return kernel_offsets({.size = 5, .dilation = 1 << 30}, 3); },
              Fails("kMaxReach"));
  EXPECT_THAT([] { return kernel_offsets({.offsets = {1, 0, 1, 0}}, 2); }, Fails("(1, 0) twice"));
}

TEST_P(EveryBackend, StridedRelationFollowsTheWorkedExample) {
  const KernelRelation relation = build_kernel_relation(ctx(), line({-1, 0, 1, 4}), along_x(3, 2));
  EXPECT_EQ(rows_of(relation.output()), (Rows{{0, -1, 0, 0}, {0, 0, 0, 0}, {0, 2, 0, 0}}));
  EXPECT_EQ(relation.output().stride(), (Axes{2, 1, 1}));
  EXPECT_THAT(edges_of(ctx(), relation), ElementsAre(Edge{0, 2, 0}, Edge{1, 0, 0}, Edge{1, 1, 1},
                                                     Edge{1, 2, 2}, Edge{2, 1, 3}));
}

TEST_P(EveryBackend, RelationsAndTheirTransposesEqualTheReference) {
  std::mt19937 random(1);
  const Context reference = Context::reference();
  for (const RelationCase& c : random_relations(random, 3)) {
    SCOPED_TRACE(c);
    const KernelRelation relation = c.build(ctx());
    ASSERT_EQ(rows_of(relation.output()), expected_output(c));
    std::vector<Edge> expected = edges_of(reference, c.build(reference));
    ASSERT_EQ(edges_of(ctx(), relation), expected);
    for (Edge& edge : expected) std::swap(edge[0], edge[2]);
    std::ranges::sort(expected);
    ASSERT_EQ(edges_of(ctx(), relation.T()), expected);
    ASSERT_EQ(relation.T().T(), relation);
  }
}

TEST_P(EveryBackend, LargeRelationsEqualTheReferenceAtAnyExtent) {
  std::mt19937 random(2);
  const Context reference = Context::reference();
  for (const std::int64_t far : {std::int64_t{0}, std::int64_t{1} << 18, kLargest}) {
    RelationCase c{.input = random_cells(random, 3, 9000, 30)};
    if (far > 0)
      c.input.insert(c.input.end(),
                     {{0, far, far, far}, {0, far - 1, far, far}, {0, -far - 1, -20, -20}});
    EXPECT_EQ(edges_of(ctx(), c.build(ctx())), edges_of(reference, c.build(reference)));
    c.kind = Kind::forward;
    c.spec.stride = 2;
    EXPECT_EQ(edges_of(ctx(), c.build(ctx())), edges_of(reference, c.build(reference)));
  }
}

TEST_P(EveryBackend, CellsAtBothEndsOfInt32AreNotNeighbours) {
  const KernelRelation relation =
      build_submanifold_kernel_relation(ctx(), line({kLargest, -kLargest - 1}));
  EXPECT_THAT(edges_of(ctx(), relation), ElementsAre(Edge{0, 13, 0}, Edge{1, 13, 1}));
  EXPECT_THAT([&] { return build_generative_relation(ctx(), line({0, 1 << 30}, 2)); },
              Fails("row 1 gives a coordinate that does not fit int32"));
}

TEST_P(EveryBackend, ExplicitOffsetsKeepTheirOrder) {
  const KernelSpec spec{.offsets = {2, 0, 0, 0, 0, 0, -1, 0, 0}};
  EXPECT_THAT(edges_of(ctx(), build_submanifold_kernel_relation(ctx(), line({2, 0, 1}), spec)),
              ElementsAre(Edge{0, 1, 0}, Edge{0, 2, 2}, Edge{1, 0, 0}, Edge{1, 1, 1}, Edge{2, 1, 2},
                          Edge{2, 2, 1}));
}

TEST_P(EveryBackend, BoundsClipReachedSites) {
  const KernelRelation relation = build_kernel_relation(
      ctx(), line({0, 3}), along_x(3, 1), {.support = Support::reached, .bounds = Bounds{0, 4}});
  EXPECT_EQ(rows_of(relation.output()),
            (Rows{{0, 0, 0, 0}, {0, 1, 0, 0}, {0, 2, 0, 0}, {0, 3, 0, 0}}));
}

TEST_P(EveryBackend, CapacityPadsAndReportsOverflowWhenRead) {
  const CoordinateSet set = line({5, 0, 2, 4});
  const KernelRelation roomy = build_kernel_relation(ctx(), set, along_x(2, 2), {.capacity = 70});
  EXPECT_EQ(roomy.n_out(), 70);
  EXPECT_EQ(edges_of(ctx(), roomy),
            edges_of(ctx(), build_kernel_relation(ctx(), set, along_x(2, 2))));
  EXPECT_THAT(ints(roomy.output().active_rows(ctx())), ElementsAre(3));

  const Context no_wait = ctx().with_on_fault(OnFault::spoil);
  const KernelRelation tight = build_kernel_relation(no_wait, set, along_x(2, 2), {.capacity = 2});
  const KernelRelation derived =
      build_kernel_relation(no_wait, tight.output(), along_x(2, 2), {.capacity = 9});
  EXPECT_THAT(ints(tight.output().active_rows(ctx())), ElementsAre(2));
  EXPECT_THAT([&] { return tight.edges(ctx()); }, Fails("3 rows, but capacity is 2"));
  EXPECT_THAT([&] { derived.output().check(ctx()); }, Fails("overflow"));
}

TEST_P(EveryBackend, BuildersRefuseKernelsThatDoNotSuitThem) {
  EXPECT_THAT([&] { return build_submanifold_kernel_relation(ctx(), line({0}), {.size = 2}); },
              Fails("odd"));
  EXPECT_THAT([&] { return build_transposed_kernel_relation(ctx(), line({0}, 3)); },
              Fails("must divide"));
  EXPECT_THAT([&] { return build_kernel_relation(ctx(), line({0}), {.size = {3, 3}}); },
              Fails("one value or 3"));
}

TEST_P(EveryBackend, ManagerBuildsEachRelationOnce) {
  const CoordinateManager manager;
  const CoordinateMapKey key = manager.insert(line({5, 0, 2, 4}));
  const KernelRelation down = manager.kernel_relation(ctx(), key, {.size = 2, .stride = 2});
  EXPECT_EQ(manager.kernel_relation(ctx(), key, {.size = {2, 2, 2}, .stride = {2, 2, 2}}), down);
  EXPECT_EQ(manager.target_kernel_relation(ctx(), key, manager.insert(down.output()),
                                           {.size = 2, .stride = 2}),
            down);
  EXPECT_EQ(manager.kernel_relation(ctx(), key, {.size = 3, .stride = 2}).output(), down.output());
  EXPECT_EQ(manager.cache_info().hits, 2);
  EXPECT_EQ(manager.cache_info().misses, 2);
  EXPECT_GT(manager.cache_info().bytes, 0U);

  manager.clear();
  EXPECT_EQ(manager.cache_info().bytes, 0U);
  EXPECT_EQ(manager.kernel_relation(ctx(), key, {.size = 2, .stride = 2}).output(), down.output());
  EXPECT_FALSE(CoordinateManager().owns(key));
  EXPECT_THAT([&] { return CoordinateManager().kernel_relation(ctx(), key); },
              Fails("does not belong"));
}

TEST_P(EveryBackend, ManagerServesSeveralThreads) {
  const CoordinateManager manager;
  const CoordinateMapKey key = manager.insert(line({0, 1, 2}));
  {
    std::vector<std::jthread> threads(4);
    for (auto& thread : threads) {
      thread = std::jthread([&] {
        EXPECT_EQ(edges_of(ctx(), manager.submanifold_kernel_relation(ctx(), key).T()).size(), 7U);
      });
    }
  }
  EXPECT_EQ(manager.cache_info().misses, 1);
}

}  // namespace
}  // namespace voxlace::test
