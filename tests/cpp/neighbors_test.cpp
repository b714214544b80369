#include "voxlace/neighbors.h"

#include <cmath>
#include <limits>

#include "instruction_sets.h"
#include "support.h"

namespace voxlace::test {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

constexpr std::int64_t kLowest = std::numeric_limits<std::int32_t>::min();
constexpr std::int64_t kHighest = std::numeric_limits<std::int32_t>::max();

TEST_P(EveryBackend, NeighborsComeFromTheQuerysBatchItemAlone) {  // F26
  const NeighborRelation relation =
      build_knn_relation(ctx(), {coords({{0, 0, 0, 0}, {0, 3, 0, 0}, {2, 1, 0, 0}})},
                         {coords({{0, 1, 0, 0}, {1, 1, 0, 0}, {3, 1, 0, 0}})}, {.k = 3});
  EXPECT_THAT(ints(relation.edges().query_rows), ElementsAre(0, 0));
  EXPECT_THAT(ints(relation.edges().source_rows), ElementsAre(0, 1));
  EXPECT_THAT(ints(relation.edges().neighbor_ids), ElementsAre(0, 1));
  EXPECT_THAT(floats(relation.distances()), ElementsAre(1, 4));
  EXPECT_THAT(ints(relation.row_offsets()), ElementsAre(0, 2, 2, 2));
}

TEST_P(EveryBackend, ACapKeepsTheNearestAndTiesGoToTheLowerRow) {  // F27
  const SparseTensor source(line({3, -2, 2, 0, 1}), column({10, 11, 12, 13, 14}));
  const SparseTensor query(line({0}), column({0}));
  const NeighborRelation all = radius_relation(ctx(), source, query, {.radius = 2});
  EXPECT_THAT(ints(all.edges().source_rows), ElementsAre(3, 4, 1, 2));
  EXPECT_THAT(floats(all.distances()), ElementsAre(0, 1, 4, 4));
  const NeighborRelation capped =
      radius_relation(ctx(), source, query, {.radius = 2, .max_neighbors = 3});
  EXPECT_THAT(ints(capped.edges().source_rows), ElementsAre(3, 4, 1));
  const NeighborRelation nearest = knn_relation(ctx(), source, query, {.k = 3});
  EXPECT_THAT(floats(gather_neighbor_features(ctx(), source, nearest)), ElementsAre(13, 14, 11));
  EXPECT_EQ(knn_relation(ctx(), source, query, {.k = 3}), nearest);
}

TEST_P(EveryBackend, DistancesBeyondADoublesDigitsKeepTheirOrder) {
  // Rows 0 and 1 round to one double, and row 2 is more than 2^64 away.
  const Points source{coords({{0, kHighest, kLowest + 1, 0},
                              {0, kHighest, kLowest, 0},
                              {0, kHighest, kLowest + 100'000, 0}})};
  const Points query{coords({{0, kLowest, kLowest, 0}})};
  EXPECT_THAT(ints(build_knn_relation(ctx(), source, query, {.k = 3}).edges().source_rows),
              ElementsAre(1, 0, 2));
  const RadiusOptions across{.radius = kHighest - kLowest};
  EXPECT_THAT(ints(build_radius_relation(ctx(), source, query, across).edges().source_rows),
              ElementsAre(1));
}

TEST_P(EveryBackend, NoRowsGiveNoNeighbors) {  // F4
  const Points none{coords({})};
  const Points one{coords({{0, 1, 2, 3}})};
  EXPECT_THAT(ints(build_knn_relation(ctx(), none, {}, {.k = 2}).row_offsets()), ElementsAre(0));
  EXPECT_THAT(ints(build_knn_relation(ctx(), none, one, {.k = 2}).row_offsets()),
              ElementsAre(0, 0));
  EXPECT_THAT(ints(build_radius_relation(ctx(), one, none, {.radius = 9}).edges().source_rows),
              IsEmpty());
}

TEST_P(EveryBackend, NeighborsWithACapacityArePaddedOrReportOverflow) {
  const Points cells{line({0, 1, 5}).coords()};
  const NeighborRelation padded = build_knn_relation(ctx(), cells, {}, {.k = 2, .capacity = 8});
  EXPECT_THAT(ints(padded.edges().source_rows), ElementsAre(0, 1, 1, 0, 2, 1, -1, -1));
  EXPECT_THAT(ints(padded.active_edges()), ElementsAre(6));
  EXPECT_EQ(padded.count(ctx()), 6);
  const NeighborRelation cut =
      build_knn_relation(ctx().with_on_fault(OnFault::spoil), cells, {}, {.k = 2, .capacity = 3});
  EXPECT_THAT(ints(cut.edges().source_rows), ElementsAre(0, 1, 1));
  EXPECT_THAT([&] { cut.check(ctx()); }, Fails("6 edges, but capacity is 3"));
}

enum class Spread : std::uint8_t { even, ties, outliers, everywhere };

/// Host cells in batch items 0, 2 and, with a few rows, 7. They may repeat.
Array random_rows(std::mt19937& random, Spread spread, int dims, int count) {
  Rows rows;
  for (int row = 0; row < count; ++row) {
    const bool is_far =
        spread == Spread::everywhere || (spread == Spread::outliers && row % 9 == 0);
    const std::int64_t extent = is_far                   ? kHighest >> (row % 3 * 8)
                                : spread == Spread::ties ? 1
                                                         : 12;
    std::uniform_int_distribution<std::int64_t> value(-extent - 1, extent);
    rows.push_back({row % 50 == 49 ? 7 : random() % 4 == 0 ? 2 : 0});
    for (int axis = 0; axis < dims; ++axis) rows.back().push_back(value(random));
  }
  return host_coords(rows, 1 + dims);
}

/// The cells themselves, or points at a third of them, of which some are not finite.
Points located(const Context& ctx, const Array& cells, DType dtype) {
  if (is_integer(dtype)) return {to_device(ctx, cells)};
  const Array points = Context().empty(cells.shape(), DType::float64);
  for (std::int64_t i = 0; i < cells.size(); ++i) {
    const double third = static_cast<double>(cells.data<std::int64_t>()[i]) / 3;
    points.data<double>()[i] = i % 97 == 5 ? NAN : i % 97 == 50 ? -INFINITY : third;
  }
  return {to_device(ctx, packed(Context(), points, dtype)).slice(1, 1, cells.cols()),
          to_device(ctx, cells.slice(1, 0, 1)).reshaped({cells.rows()})};
}

TEST_P(FastBackend, NeighborsAreThoseOfAllPairs) {
  // Caps on either side of each length of shortlist, and radii on either side of 32-bit distances.
  const std::vector<RadiusOptions> searches = {
      {INFINITY, 1}, {INFINITY, 16}, {INFINITY, 17}, {INFINITY, 33}, {INFINITY, 300}, {0},
      {3.5},         {9, 5},         {16382.5},      {16385, 40},    {3e9},           {5, 20, 999},
      {8},           {6, {}, 999}};
  std::mt19937 random(1);
  for (const Spread spread : {Spread::even, Spread::ties, Spread::outliers, Spread::everywhere}) {
    for (const DType dtype : {DType::int64, DType::float32, DType::float64}) {
      for (const RadiusOptions& options : searches) {
        const auto dims = static_cast<int>(2 + random() % 3);
        const auto count =
            static_cast<int>(random() % 4 == 0 ? random() % 40 : 380 + random() % 200);
        const Array sources = random_rows(random, spread, dims, count);
        const Array queries = random_rows(random, spread, dims, 120);
        const bool has_query = random() % 2 == 0;
        SCOPED_TRACE(::testing::Message() << "spread " << static_cast<int>(spread) << ", " << dtype
                                          << ", search " << &options - searches.data());
        const auto find = [&](const Context& on) {
          return build_radius_relation(on.with_on_fault(OnFault::log), located(on, sources, dtype),
                                       has_query ? located(on, queries, dtype) : Points{}, options);
        };
        const NeighborRelation actual = find(ctx());
        const NeighborRelation expected = find(Context::reference());
        ASSERT_EQ(ints(actual.row_offsets()), ints(expected.row_offsets()));
        ASSERT_EQ(ints(actual.edges().query_rows), ints(expected.edges().query_rows));
        ASSERT_EQ(ints(actual.edges().source_rows), ints(expected.edges().source_rows));
        ASSERT_EQ(ints(actual.edges().neighbor_ids), ints(expected.edges().neighbor_ids));
        ASSERT_EQ(floats(actual.distances()), floats(expected.distances()));
      }
    }
  }
}

TEST(CpuBackend, FindsTheSameNeighborsWithEveryInstructionSet) {
  std::mt19937 random(3);
  const Array cells = random_rows(random, Spread::even, 3, 900);
  for (const DType dtype : {DType::int64, DType::float32}) {
    for (const RadiusOptions& options : {RadiusOptions{3}, {9}, {2000}, {9, 12}}) {
      const auto find = [&](const Context& on) {
        const auto relation = build_radius_relation(on, located(on, cells, dtype), {}, options);
        return std::pair(to_vector<std::int32_t>(on, relation.edges().source_rows),
                         doubles_of(relation.distances(), on));
      };
      const auto expected = find(Context::reference());
      for_each_instruction_set([&] { EXPECT_TRUE(find(Context()) == expected); });
    }
  }
}

TEST_P(FastBackend, ATreeOfManyLevelsGivesTheNeighborsOfAllPairs) {
  std::mt19937 random(2);
  const Array sources = random_rows(random, Spread::outliers, 3, 40'000);
  const Array queries = random_rows(random, Spread::outliers, 3, 60);
  for (const DType dtype : {DType::int64, DType::float32, DType::float64}) {
    const auto find = [&](const Context& on) {
      return build_knn_relation(on, located(on, sources, dtype), located(on, queries, dtype),
                                {.k = 16});
    };
    EXPECT_EQ(ints(find(ctx()).edges().source_rows),
              ints(find(Context::reference()).edges().source_rows));
  }
}

TEST_P(FastBackend, AMillionCoincidingPointsFindTheLowestRows) {
  // All pairs would take many minutes.
  constexpr std::int64_t kCount = 1'000'000;
  const Points same{ctx().zeros({kCount, 2}, DType::float32)};
  const auto rows = ints(build_knn_relation(ctx(), same, {}, {.k = 2}).edges().source_rows);
  std::vector<std::int32_t> expected(2 * kCount);
  for (std::size_t edge = 1; edge < expected.size(); edge += 2) expected[edge] = 1;
  EXPECT_EQ(rows, expected);
}

}  // namespace
}  // namespace voxlace::test
