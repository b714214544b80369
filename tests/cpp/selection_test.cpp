#include "voxlace/selection.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "support.h"

namespace voxlace::test {
namespace {

using ::testing::ElementsAre;

TEST_P(EveryBackend, PruneKeepsTheGivenOrderAndTheManager) {
  const SparseTensor x(line({0, 9, 2, 3}, 2), column({2, 8, 4, 1}));
  const SparseTensor kept = prune(ctx(), x, array<std::int64_t>({3, 0, 2}));
  EXPECT_EQ(rows_of(kept.set()), rows_of(line({3, 0, 2})));
  EXPECT_THAT(floats(kept.feats()), ElementsAre(1, 2, 4));
  EXPECT_EQ(kept.stride(), x.stride());
  EXPECT_TRUE(x.coord_manager().owns(kept.coord_key()));
  EXPECT_THAT(ints(lookup_coords(ctx(), kept.set(), x.coords())), ElementsAre(1, -1, 2, 0));
  EXPECT_EQ(prune(ctx(), x, array<std::int32_t>({})).feats().shape(), Shape({0, 1}));
}

TEST_P(EveryBackend, PruneRefusesRowsThatRepeatOrDoNotExist) {
  const CoordinateSet padded(ctx(), line({0, 1, 2}).coords(),
                             {.active_rows = array<std::int32_t>({2})});
  for (const Capacity capacity : {Capacity(), Capacity(4)}) {
    const auto select = [&](std::int64_t second) {
      select_rows(ctx(), padded, array<std::int64_t>({1, second}), capacity).set.check(ctx());
    };
    EXPECT_THAT([&] { select(1); }, Fails("repeats"));
    for (const std::int64_t row : {-1LL, 2LL, 3LL, 1LL << 32})
      EXPECT_THAT([&] { select(row); }, Fails("rows[1]"));
  }
}

TEST_P(EveryBackend, MasksAndBoxesKeepRowsInPlace) {
  std::mt19937 random(4);
  for (int dims = kMinDims; dims <= kMaxDims; ++dims) {
    const Rows cells = random_cells(random, dims, 9000, 100);
    const std::int32_t real = static_cast<std::int32_t>(cells.size()) - 50;
    const CoordinateSet set(ctx(), coords(cells, 1 + dims),
                            {.active_rows = array<std::int32_t>({real})});
    std::vector<std::uint8_t> mask;
    Rows inside;
    std::vector<std::int32_t> rows;
    for (const auto& cell : cells) {
      const auto row = static_cast<std::int32_t>(mask.size());
      mask.push_back(std::all_of(cell.begin() + 1, cell.end(),
                                 [](std::int64_t at) { return at >= -30 && at <= 20; }));
      if (mask.back() == 0 || row >= real) continue;
      inside.push_back(cell);
      rows.push_back(row);
    }
    for (const Capacity capacity : {Capacity(), Capacity(rows.size()), Capacity(10000)}) {
      rows.resize(capacity.value_or(rows.size()), -1);
      for (const Selection& kept : {select_mask(ctx(), set, array(mask), capacity),
                                    select_box(ctx(), set, -30, 20, capacity)}) {
        EXPECT_EQ(rows_of(kept.set), inside);
        EXPECT_EQ(ints(kept.map.index), rows);
      }
    }
    const Selection few = select_mask(ctx().with_on_fault(OnFault::spoil), set, array(mask), 3);
    EXPECT_THAT(ints(few.map.index), ElementsAre(rows[0], rows[1], rows[2]));
    EXPECT_THAT([&] { few.set.check(ctx()); }, Fails("overflow"));
  }
}

TEST_P(EveryBackend, CropIncludesBothCorners) {
  const SparseTensor x(line({3, -1, 4, -2}), column({1, 2, 4, 8}));
  EXPECT_THAT(floats(crop(ctx(), x, {-1, 0, 0}, {3, 0, 0}).feats()), ElementsAre(1, 2));
  EXPECT_THAT(floats(prune_mask(ctx(), x, array<std::int8_t>({0, -1, 0, 2})).feats()),
              ElementsAre(2, 8));
  EXPECT_THAT([&] { return crop(ctx(), x, {0, 1, 0}, 0); }, Fails("above max_coord"));
}

TEST_P(EveryBackend, TopRowsAreTheEndOfEachItemsAscendingOrder) {
  const float nan = -std::numeric_limits<float>::quiet_NaN();
  const Array cells =
      coords({{2, 0, 0}, {0, 0, 0}, {2, 1, 0}, {0, 1, 0}, {0, 2, 0}, {2, 2, 0}, {0, 3, 0}}, 3);
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32, DType::float64}) {
    const SparseTensor x(ctx(), cells,
                         packed(ctx(), column({nan, 0, -2, -0.0F, -3, -1, 5}), dtype));
    const auto top = [&](const std::vector<std::int64_t>& counts, double rho = 1) {
      return ints(topk_rows(ctx(), x, counts, rho));
    };
    EXPECT_THAT(top({9, 9, 9, 9}), ElementsAre(4, 1, 3, 6, 2, 5, 0));
    EXPECT_THAT(top({2, 1, 0}), ElementsAre(3, 6));
    EXPECT_THAT(top({3, 0, 4}, 0.5), ElementsAre(6, 5, 0));
    EXPECT_THAT([&] { return top({1, 1}); }, Fails("every batch index"));
  }
}

TEST_P(EveryBackend, CollationNumbersTheItems) {
  const std::vector cells{array<std::int8_t>({5, -1, 2, 0}, {2, 2}), coords({}, 2),
                          coords({{5, -1}}, 2)};
  const std::vector feats{column({1, 2}), column({}), column({4})};
  const SparseTensor x = sparse_collate(ctx(), cells, feats);
  EXPECT_EQ(rows_of(x.set()), Rows({{0, 5, -1}, {0, 2, 0}, {2, 5, -1}}));
  EXPECT_THAT(floats(x.feats()), ElementsAre(1, 2, 4));
  EXPECT_THAT(
      [&] { return sparse_collate(ctx(), cells, std::vector{feats[2], feats[1], feats[0]}); },
      Fails("item 0 has 2 rows"));
}

TEST_P(EveryBackend, AMaskedSetFindsExactlyTheRowsThatItKept) {
  std::mt19937 random(8);
  const Array cells = coords(random_cells(random, 3, 900, 12));
  const CoordinateSet set(ctx(), cells);
  for (const unsigned rarity : {1U, 2U, 50U, ~0U}) {
    std::vector<std::int32_t> mask;
    std::vector<std::int32_t> expected;
    for (std::int32_t kept = 0; std::ssize(mask) < set.rows();) {
      mask.push_back(random() % rarity == 0 ? 1 : 0);
      expected.push_back(mask.back() != 0 ? kept++ : -1);
    }
    for (const Capacity capacity : {Capacity(), Capacity(1000)}) {
      const CoordinateSet kept = select_mask(ctx(), set, array(mask), capacity).set;
      EXPECT_EQ(ints(lookup_coords(ctx(), kept, cells)), expected) << rarity;
    }
  }
}

}  // namespace
}  // namespace voxlace::test
