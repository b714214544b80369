#include "voxlace/sampling.h"

#include <random>

#include "support.h"

namespace voxlace::test {
namespace {

using ::testing::ElementsAre;

TEST_P(EveryBackend, SamplingTakesTheFarthestPointAndTiesGoToTheLowerRow) {
  const Array points = Context().zeros({5, 2}, DType::float32);
  for (int row = 0; const float x : {0.0F, 1.0F, 10.0F, 9.0F, 5.0F})
    points.data<float>()[2 * row++] = x;
  EXPECT_THAT(ints(farthest_points(ctx(), {to_device(ctx(), points)}, 6)),
              ElementsAre(0, 2, 4, 1, 3, -1));
}

TEST_P(FastBackend, SamplingEqualsTheReference) {
  std::mt19937 random(1);
  for (const DType dtype : {DType::float32, DType::float64}) {
    for (const auto& [rows, items] : {std::pair{1, 1}, {17, 3}, {33, 1}, {900, 70}, {80000, 2}}) {
      // Whole numbers give ties and coinciding points.
      for (const bool is_whole : {false, true}) {
        const Array values = random_array(random, {rows, 2 + rows % 3}, DType::float64);
        for (double& value : std::span(values.data<double>(), values.size()))
          value = is_whole ? std::round(4 * value) : value;
        if (rows > 1) values.data<double>()[0] = NAN;
        const Array batch = Context().empty({rows}, DType::int32);
        for (int& item : std::span(batch.data<int>(), batch.size()))
          item = static_cast<int>(random() % items);
        const Array points = packed(Context(), values, dtype);
        const Context exact = Context::reference();
        EXPECT_EQ(
            ints(farthest_points(ctx(), {to_device(ctx(), points), to_device(ctx(), batch)}, 60,
                                 items + 1)),
            to_vector<std::int32_t>(exact, farthest_points(exact, {points, batch}, 60, items + 1)))
            << rows << " rows of " << dtype;
      }
    }
  }
}

}  // namespace
}  // namespace voxlace::test
