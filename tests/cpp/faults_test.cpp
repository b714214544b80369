#include <cmath>
#include <functional>

#include "support.h"
#include "voxlace/voxlace.h"

// What a GPU does about a fault, on every back end.

namespace voxlace::test {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::IsNan;
using ::testing::Not;

auto IsAllNan() { return AllOf(Not(IsEmpty()), Each(IsNan())); }

Context spoiling(const Context& ctx) { return ctx.with_on_fault(OnFault::spoil); }

TEST_P(EveryBackend, EveryResultOnASetThatOverflowedIsNan) {
  const Context no_wait = spoiling(ctx());
  const Points points{array<float>({0, 0, 0, 1, 0, 0, 2, 0, 0}, {3, 3})};
  const Array ones = column({1, 1, 1});
  const Array tap = array<float>({1}, {1, 1, 1});
  const SparseTensor whole(line({0, 1, 2}), ones);
  for (const std::int64_t capacity : {2, 3}) {
    const SparseTensor made = voxelize(no_wait, points, ones, {}, {.capacity = capacity}).tensor;
    // Features of the caller's own show that each operator looks for itself.
    const SparseTensor x = made.replace(ones.slice(0, 0, capacity));
    const KernelRelation relation = build_kernel_relation(no_wait, x.set(), {.size = 1});
    const std::array results{
        made.feats(),
        voxel_features(no_wait, points, {}, std::array{VoxelFeature::occupancy}, {}, capacity)
            .tensor.feats(),
        convolve(no_wait, relation, x.feats(), tap),
        normalized_convolve(no_wait, relation, x.feats(), tap),
        convolve_weight_grad(no_wait, relation, x.feats(), x.feats()),
        pool_features(no_wait, relation, x.feats(), PoolMode::max),
        global_pool(no_wait, x.set(), x.feats(), PoolMode::sum, 1),
        broadcast(no_wait, x.set(), column({1})),
        zero_padding(no_wait, x.set(), x.feats()),
        to_dense(no_wait, x, {.batch_size = 1, .shape = 3}),
        devoxelize(no_wait, points, x, {}),
        crop(no_wait, x, 0, 9, 3).feats(),
        sparse_add(no_wait, whole, x, {.capacity = 9}).feats(),
        sparse_add(no_wait, whole, x, {.join = Join::left, .rhs_fill = 1}).feats(),
        gather_neighbor_features(no_wait, x, knn_relation(no_wait, x, x, {1, 3})),
    };
    for (const Array& result : results) {
      SCOPED_TRACE(&result - results.data());
      if (capacity == 2) {
        EXPECT_THAT(floats(result), IsAllNan());
      } else {
        EXPECT_THAT(floats(result), Each(Not(IsNan())));
      }
    }
  }
}

TEST_P(EveryBackend, TheNextWaitThrowsAnOverflow) {
  const Context no_wait = spoiling(ctx());
  const SparseTensor whole(line({0, 1, 2}), column({1, 1, 1}));
  const SparseTensor x = crop(no_wait, whole, 0, 9, 2);
  const std::function<void()> waits[] = {
      [&] { static_cast<void>(pool(no_wait, x)); },
      [&] { static_cast<void>(crop(no_wait, x, 0, 9)); },
      [&] { static_cast<void>(sparse_add(no_wait, whole, x)); },
      [&] { static_cast<void>(global_pool(no_wait, x.set(), x.feats())); },
      [&] { sparse_add(no_wait, whole, x, {.join = Join::left}).set().check(no_wait); },
  };
  for (const auto& wait : waits) EXPECT_THAT(wait, Fails("has 3 rows, but capacity is 2"));
  whole.set().check(no_wait);
}

TEST_P(EveryBackend, RowsWithoutAPlaceAreNanAndThrownOnce) {
  const Context no_wait = spoiling(ctx());
  const Array feats = column({1, 2});
  const SparseTensor x(ctx(), coords({{0, 0, 0, 0}, {1, -1, 0, 0}}), feats);
  const Points points{array<float>({0, 0, 0}, {1, 3}), {}, array<std::int32_t>({2})};
  const std::pair<std::function<Array(const Context&)>, std::string> calls[] = {
      {[&](const Context& on) { return global_pool(on, x.set(), feats, PoolMode::max, 1); },
       "row 1, (1, -1, 0, 0), has a batch index"},
      {[&](const Context& on) { return broadcast(on, x.set(), column({1})); }, "batch index"},
      {[&](const Context& on) { return to_dense(on, x, {1, -1, 2}); }, "batch index"},
      {[&](const Context& on) { return to_dense(on, x, {.batch_size = 2, .shape = 2}); },
       "row 1, (1, -1, 0, 0), is outside"},
      {[&](const Context& on) { return devoxelize(on, points, x, {}); }, "active_rows"},
  };
  for (const auto& [call, message] : calls) {
    EXPECT_THAT(floats(call(no_wait)), IsAllNan());
    EXPECT_THAT([&] { x.set().check(ctx()); }, Fails(message));
    x.set().check(ctx());
    EXPECT_THAT(std::bind_front(call, ctx().with_on_fault(OnFault::raise)), Fails(message));
  }
  EXPECT_THAT(floats(global_pool(no_wait, x.set(), feats, PoolMode::sum, 2)), ElementsAre(1, 2));
  EXPECT_THAT(floats(to_dense(no_wait, x, {2, 0, 1})), ElementsAre(1, 0));
}

TEST_P(EveryBackend, ACallThatHasWaitedThrowsAtOnce) {
  const Context no_wait = spoiling(ctx());
  const CoordinateSet set(ctx(), coords({{0, 0, 0, 0}, {1, 2, 0, 0}}));
  EXPECT_THAT([&] { return choose_grid(no_wait, set, {.shape = 2}); }, Fails("is outside"));
  EXPECT_THAT([&] { return dense_map(no_wait, set, choose_grid(no_wait, set, {.batch_size = 1})); },
              Fails("batch index"));
}

TEST_P(EveryBackend, TooManyNeighborsAreNan) {
  const Context no_wait = spoiling(ctx());
  const SparseTensor x(line({0, 1, 2}), column({1, 2, 4}));
  const NeighborRelation relation = knn_relation(no_wait, x, x, {2, 5});
  EXPECT_THAT(floats(relation.distances()), IsAllNan());
  EXPECT_THAT(floats(gather_neighbor_features(no_wait, x, relation)), IsAllNan());
  EXPECT_THAT([&] { relation.check(no_wait); }, Fails("6 edges, but capacity is 5"));
}

TEST_P(EveryBackend, AFaultSurvivesAnyPlaceInALongChainOfCalls) {
  const Context no_wait = spoiling(ctx());
  for (const int faulty : {0, 12, 39, 40}) {
    SparseTensor x(line({0, 1, 2}), column({1, 2, 4}));
    for (int step = 0; step < 40; ++step) x = crop(no_wait, x, 0, 9, step == faulty ? 2 : 3);
    const Array ones = column({1, 1, 1}).slice(0, 0, x.set().rows());
    const Array sum = global_pool(no_wait, x.set(), ones, PoolMode::sum, 1);
    if (faulty < 40) {
      EXPECT_THAT(floats(sum), IsAllNan());
      EXPECT_THAT([&] { x.set().check(ctx()); }, Fails("overflow"));
    } else {
      EXPECT_THAT(floats(sum), ElementsAre(3));
      x.set().check(ctx());
    }
  }
}

/// Counts the bytes that are lent.
struct Counting final : Allocator {
  explicit Counting(Context source) : from(std::move(source)) {}

  std::shared_ptr<void> allocate(const Context& /*ctx*/, std::size_t bytes) override {
    const Array block = from.empty({static_cast<std::int64_t>(bytes)}, DType::uint8);
    *live += bytes;
    return {block.address(), [block, count = live](void*) { *count -= block.bytes(); }};
  }

  Context from;
  std::shared_ptr<std::size_t> live = std::make_shared<std::size_t>();
};

TEST_P(FastBackend, StepsThatNeverWaitLeaveMemoryFlat) {
  const auto counting = std::make_shared<Counting>(ctx());
  const Context no_wait = spoiling(Context(ctx().device(), nullptr, counting));
  const SparseTensor x(line({0, 1, 2, 5}), column({1, 2, 4, 8}));
  SparseTensor chained = x;
  std::size_t most[2] = {};
  for (int step = 0; step < 400; ++step) {
    chained = crop(no_wait, chained, 0, 9, 4);
    static_cast<void>(sparse_add(no_wait, x, chained, {.join = Join::left}));
    static_cast<void>(to_dense(no_wait, x, {.batch_size = 1, .shape = 6}));
    static_cast<void>(
        conv(no_wait, x, array<float>({1}, {1, 1, 1}), {}, {.size = 1}, chained.set()));
    most[step / 200] = std::max(most[step / 200], *counting->live);
  }
  EXPECT_LE(most[1], most[0]);
}

}  // namespace
}  // namespace voxlace::test
