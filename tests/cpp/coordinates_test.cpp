#include <limits>

#include "support.h"
#include "voxlace/dense.h"

namespace voxlace::test {
namespace {

using ::testing::ElementsAre;

TEST_P(EveryBackend, SetsKeepTheirRowsAndFindThem) {
  std::mt19937 random(1);
  for (int dims = 2; dims <= 4; ++dims) {
    const Rows all = random_cells(random, dims, 3000, 40);
    const Rows half(all.begin(), all.begin() + std::ssize(all) / 2);
    const CoordinateSet set(ctx(), coords(half));
    EXPECT_EQ(rows_of(set), half);
    const auto rows = ints(lookup_coords(ctx(), set, coords(all)));
    for (std::size_t i = 0; i < all.size(); ++i)
      ASSERT_EQ(rows[i], i < half.size() ? static_cast<int>(i) : -1);
  }
}

TEST_P(EveryBackend, QueriesThatNoSetCouldHoldAreNotFound) {
  const Array queries =
      coords({{0, 7, 0, 0}, {0, 7 + (std::int64_t{1} << 32), 0, 0}, {-1, 0, 0, 0}, {0, 7, 0, 0}});
  EXPECT_THAT(ints(lookup_coords(ctx(), line({3, 7}), queries, array<std::int32_t>({3}))),
              ElementsAre(1, -1, -1, -1));
  EXPECT_THAT(ints(lookup_coords(ctx(), line({}), queries)), ElementsAre(-1, -1, -1, -1));
}

TEST_P(EveryBackend, SetsNameTheirFirstBadRow) {
  EXPECT_THAT([&] { return line({4, 7, 4, 7, 4}); }, Fails("row 2, (0, 4, 0, 0), repeats"));
  EXPECT_THAT([&] { return line({0, std::int64_t{1} << 31}); },
              Fails("row 1 gives a coordinate that does not fit"));
  const auto set_of = [&](const Array& values, const SetOptions& options = {}) {
    return [=, this] { return CoordinateSet(ctx(), values, options); };
  };
  EXPECT_THAT(set_of(coords({{0, 0, 0}, {-1, 0, 0}})), Fails("row 1 has a negative batch index"));
  EXPECT_THAT(set_of(array<std::uint64_t>({0, 0, ~std::uint64_t{0}}, {1, 3})),
              Fails("does not fit"));
  EXPECT_THAT(set_of(array<float>({0, 0, 0}, {1, 3})), Fails<TypeError>("voxelize"));
  EXPECT_THAT(set_of(coords({{0, 0}})), Fails("(N, 1 + D)"));
  EXPECT_THAT(set_of(coords({{0, 0, 0}}), {.active_rows = array<std::int32_t>({2})}),
              Fails("active_rows"));

  const CoordinateSet unchecked(ctx().with_on_fault(OnFault::spoil), coords({{0, 1, 1}, {0, 1, 1}}),
                                {.wait = false});
  EXPECT_THAT([&] { unchecked.check(ctx()); }, Fails("row 1, (0, 1, 1), repeats"));
}

TEST_P(EveryBackend, DuplicatesMergeInOrderOfFirstAppearance) {
  const Array cells = coords({{0, 7, 0, 0}, {0, 4, 0, 0}, {0, 7, 0, 0}});
  const auto merged = [&](Reduction reduction) {
    return SparseTensor(ctx(), cells, column({1, 2, 5}), {.reduce = reduction});
  };
  EXPECT_EQ(rows_of(merged(Reduction::sum).set()), (Rows{{0, 7, 0, 0}, {0, 4, 0, 0}}));
  EXPECT_THAT(floats(merged(Reduction::sum).feats()), ElementsAre(6, 2));
  EXPECT_THAT(floats(merged(Reduction::mean).feats()), ElementsAre(3, 2));
  EXPECT_THAT(floats(merged(Reduction::max).feats()), ElementsAre(5, 2));
  EXPECT_THAT(floats(merged(Reduction::first).feats()), ElementsAre(1, 2));
  EXPECT_EQ(merge_duplicates(ctx(), coords({})).set.rows(), 0);
}

TEST_P(EveryBackend, TheSameMemoryGivesTheSameKeyUntilItChanges) {
  const CoordinateManager manager;
  const Array cells = coords({{0, 0, 0}, {0, 1, 0}});
  const CoordinateMapKey key = manager.insert_coords(ctx(), cells);
  EXPECT_EQ(manager.insert_coords(ctx(), cells), key);
  EXPECT_NE(manager.insert_coords(ctx(), cells, {.stride = 2}), key);
  copy_into(ctx(), coords({{0, 5, 0}, {0, 0, 0}}), cells);
  const CoordinateMapKey changed = manager.insert_coords(ctx(), cells);
  EXPECT_THAT(ints(manager.inverse_map(ctx(), key, changed)), ElementsAre(-1, 0));
}

TEST_P(EveryBackend, DenseArraysRoundTrip) {
  const SparseTensor x(ctx(), coords({{2, 0, 1}, {0, -1, 0}}), column({4, 1}));
  const DenseGrid grid = enclosing_grid(ctx(), x.set());
  const Array dense = to_dense(ctx(), x, grid);
  EXPECT_EQ(dense.shape(), (Shape{3, 2, 2, 1}));
  EXPECT_THAT(floats(dense), ElementsAre(1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 4));
  const SparseTensor back = from_dense(ctx(), dense, grid.origin);
  EXPECT_EQ(rows_of(back.set()), (Rows{{0, -1, 0}, {2, 0, 1}}));
  EXPECT_THAT(floats(back.feats()), ElementsAre(1, 4));
}

}  // namespace
}  // namespace voxlace::test
