#include "voxlace/sets.h"

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <set>

#include "support.h"

namespace voxlace::test {
namespace {

using ::testing::ElementsAre;
using Row = Rows::value_type;

constexpr std::int64_t kLowest = std::numeric_limits<std::int32_t>::min();
constexpr std::int64_t kHighest = std::numeric_limits<std::int32_t>::max();

Row parent_of(Row cell, std::int64_t stride) {
  for (std::size_t i = 1; i < cell.size(); ++i)
    cell[i] = (cell[i] - (cell[i] % stride + stride) % stride) / stride;
  return cell;
}

int child_index(const Row& cell) {
  int index = 0;
  for (std::size_t i = 1; i < cell.size(); ++i) index += cell[i] % 2 != 0 ? 1 << (i - 1) : 0;
  return index;
}

/// The batch index, then every bit of the code from the highest.
Row morton_bits(const Row& cell) {
  Row bits{cell[0]};
  for (int level = 31; level >= 0; --level) {
    for (std::size_t i = cell.size() - 1; i > 0; --i)
      bits.push_back(((cell[i] - kLowest) >> level) & 1);
  }
  return bits;
}

TEST_P(EveryBackend, UnionAndIntersectionMatchOrderedSets) {
  std::mt19937 random(1);
  for (int dims = kMinDims; dims <= kMaxDims; ++dims) {
    const Rows a = random_cells(random, dims, 3000 / dims, 40 / dims);
    const Rows b = random_cells(random, dims, 2000 / dims, 40 / dims);
    const std::set<Row> in_a(a.begin(), a.end());
    const std::set<Row> in_b(b.begin(), b.end());
    Rows either;
    Rows both;
    std::ranges::set_union(in_a, in_b, std::back_inserter(either));
    std::ranges::set_intersection(in_a, in_b, std::back_inserter(both));
    ASSERT_FALSE(both.empty());
    const Array plain = coords(a, 1 + dims);
    const CoordinateSet set(ctx(), coords(b, 1 + dims));
    for (const Capacity capacity : {Capacity(), Capacity(4000)}) {
      EXPECT_EQ(rows_of(union_coords(ctx(), plain, set, capacity)), either);
      EXPECT_EQ(rows_of(intersection_coords(ctx(), plain, set, capacity)), both);
      EXPECT_EQ(rows_of(intersection_coords(ctx(), set, plain, capacity)), both);
    }
  }
}

TEST_P(EveryBackend, ListsMayRepeatBeEmptyAndBePadded) {
  const CellList list(coords({{0, 4, 0, 0}, {0, 1, 0, 0}, {0, 4, 0, 0}, {-7, 0, 0, 0}}),
                      array<std::int32_t>({3}));
  EXPECT_EQ(rows_of(union_coords(ctx(), list, line({}))), rows_of(line({1, 4})));
  EXPECT_EQ(rows_of(intersection_coords(ctx(), line({4, 5}), list)), rows_of(line({4})));
  EXPECT_EQ(intersection_coords(ctx(), list, line({})).rows(), 0);
  EXPECT_THAT(ints(morton_order(ctx(), list)), ElementsAre(1, 0, 2, 3));
  EXPECT_EQ(morton_order(ctx(), line({})).rows(), 0);
}

TEST_P(EveryBackend, SetOperationsReportBadOperandsAndOverflow) {
  EXPECT_THAT([&] { return union_coords(ctx(), line({0}), line({0}, 2)); }, Fails("one stride"));
  EXPECT_THAT([&] { return union_coords(ctx(), line({0}), coords({{0, 0, 0}}, 3)); },
              Fails("spatial axes"));
  EXPECT_THAT([&] { return intersection_coords(ctx(), line({0}), coords({{-1, 0, 0, 0}})); },
              Fails("negative batch"));
  const CoordinateSet small =
      union_coords(ctx().with_on_fault(OnFault::spoil), line({0, 2}), line({1}), 2);
  EXPECT_THAT([&] { small.check(ctx()); }, Fails("has 3 rows, but capacity is 2"));
  EXPECT_THAT([&] { downsample_coords(ctx(), small).check(ctx()); }, Fails("overflow"));
}

TEST_P(EveryBackend, ContainsMarksTheQueriesThatAreFound) {
  const Array queries = coords({{0, 7, 0, 0}, {1, 7, 0, 0}, {0, 7, 0, 0}, {0, kHighest + 8, 0, 0}});
  EXPECT_THAT(to_vector<std::uint8_t>(ctx(), contains_coords(ctx(), line({3, 7}), queries)),
              ElementsAre(1, 0, 1, 0));
}

TEST_P(EveryBackend, DownsamplingRoundsDownAndScalesTheStride) {
  const CoordinateSet coarse = downsample_coords(ctx(), line({2, -4, -3, -1, 3}, 2), {3, 1, 1});
  EXPECT_EQ(rows_of(coarse), rows_of(line({-2, -1, 0, 1})));
  EXPECT_EQ(coarse.stride(), Axes({6, 2, 2}));
}

TEST_P(EveryBackend, MortonOrderFollowsTheInterleavedBitsOfAnyInt32) {
  std::mt19937 random(2);
  std::uniform_int_distribution<std::int64_t> anywhere(kLowest, kHighest);
  for (int dims = kMinDims; dims <= kMaxDims; ++dims) {
    Rows cells = random_cells(random, dims, 2000, 50);
    for (int i = 0; i < 600; ++i) {
      Row& cell = cells.emplace_back(1, i % 3 == 0 ? kHighest : i % 3 * 65535);
      for (int axis = 0; axis < dims; ++axis)
        cell.push_back(i < 40 ? (random() % 2 == 0 ? kLowest : kHighest)
                              : anywhere(random) >> i % 32);
    }
    Rows codes;
    std::ranges::transform(cells, std::back_inserter(codes), morton_bits);
    std::vector<std::int32_t> expected(cells.size());
    std::iota(expected.begin(), expected.end(), 0);
    std::ranges::stable_sort(expected, [&](int a, int b) { return codes.at(a) < codes.at(b); });
    EXPECT_EQ(ints(morton_order(ctx(), coords(cells, 1 + dims))), expected);
  }
}

TEST_P(EveryBackend, MortonOrderHoldsInSmallBoxesAnywhere) {
  std::mt19937 random(5);
  for (const std::int64_t extent : {1, 2, 20, 5000}) {
    for (const std::int64_t corner : {0, -7, 4090, -(1 << 30) - 3}) {
      Rows cells(1500);
      Rows codes;
      for (Row& cell : cells) {
        cell = {static_cast<std::int64_t>(random() % 3), 0, 0, 0};
        for (int axis = 1; axis < 4; ++axis)
          cell[axis] = corner / axis + static_cast<std::int64_t>(random() % extent);
        codes.push_back(morton_bits(cell));
      }
      std::vector<std::int32_t> expected(cells.size());
      std::iota(expected.begin(), expected.end(), 0);
      std::ranges::stable_sort(expected, [&](int a, int b) { return codes.at(a) < codes.at(b); });
      EXPECT_EQ(ints(morton_order(ctx(), coords(cells))), expected) << extent << " " << corner;
    }
  }
}

TEST_P(EveryBackend, OccupancyGoesDownAndBackUp) {
  std::mt19937 random(3);
  for (int dims = kMinDims; dims <= kMaxDims; ++dims) {
    Rows cells = random_cells(random, dims, 300, 30 / dims);
    cells.emplace_back(1 + dims, kHighest);
    cells.emplace_back(1 + dims, kLowest).front() = 0;
    const CoordinateSet set(ctx(), coords(cells, 1 + dims));
    std::ranges::sort(cells);
    std::map<Row, std::int32_t> bits;
    for (const Row& cell : cells) bits[parent_of(cell, 2)] |= 1 << child_index(cell);

    for (const Capacity capacity : {Capacity(), Capacity(400)}) {
      const Occupancy down = occupancy_downsample(ctx(), set, capacity);
      Rows parents;
      std::vector<std::int32_t> occupancy;
      for (const auto& [parent, children] : bits) {
        parents.push_back(parent);
        occupancy.push_back(children);
      }
      occupancy.resize(capacity.value_or(occupancy.size()), 0);
      EXPECT_EQ(rows_of(down.parents), parents);
      EXPECT_EQ(ints(down.occupancy), occupancy);

      const OccupancyExpansion up = occupancy_expand(ctx(), down.parents, down.occupancy, capacity);
      std::vector<std::int32_t> parent_rows(capacity.value_or(cells.size()), -1);
      std::vector<std::int32_t> child_indices = parent_rows;
      for (std::size_t row = 0; row < cells.size(); ++row) {
        const auto parent = bits.find(parent_of(cells[row], 2));
        parent_rows[row] = static_cast<std::int32_t>(std::distance(bits.begin(), parent));
        child_indices[row] = child_index(cells[row]);
      }
      EXPECT_EQ(rows_of(up.children), cells);
      EXPECT_EQ(up.children.stride(), set.stride());
      EXPECT_EQ(ints(up.parent_rows), parent_rows);
      EXPECT_EQ(ints(up.child_indices), child_indices);
    }
  }
}

TEST_P(EveryBackend, ExpansionRefusesChildrenThatCannotExist) {
  const auto expand = [&](std::int64_t x, std::int32_t bits, int stride = 2) {
    return occupancy_expand(ctx(), line({0, x}, stride), array<std::int32_t>({1, bits}));
  };
  EXPECT_THAT([&] { return expand(1, 256); }, Fails("occupancy[1]"));
  EXPECT_THAT([&] { return expand(1, -1); }, Fails("occupancy[1]"));
  EXPECT_THAT([&] { return expand(1 << 30, 1); }, Fails("row 1 gives a coordinate"));
  EXPECT_THAT([&] { return expand(1, 1, 1); }, Fails("must divide"));
  EXPECT_EQ(expand(1 << 30, 0).children.rows(), 1);
}

}  // namespace
}  // namespace voxlace::test
