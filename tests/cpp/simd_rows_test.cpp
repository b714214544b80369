// The CPU's SIMD loops over rows, with each instruction set and at the widths that end a vector
// early.

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "instruction_sets.h"
#include "support.h"
#include "voxlace/group_norm.h"
#include "voxlace/pooling.h"
#include "voxlace/rows.h"
#include "voxlace/voxelize.h"

namespace voxlace::test {
namespace {

constexpr std::array kWidths{1, 3, 4, 7, 8, 13, 16, 37, 64, 83};

using Operator = std::function<Array(const Context&)>;

/// Calls `check(dtype, width)`.
void for_each_layout(const std::function<void(DType, std::int64_t)>& check) {
  for (const DType dtype : kFloatTypes) {
    for (const int width : kWidths) {
      SCOPED_TRACE(::testing::Message() << dtype << " by " << width);
      check(dtype, width);
    }
  }
}

/// Random values on a few levels, so that many are equal. One in `rarity` is infinite or NaN.
Array awkward_array(std::mt19937& random, const Shape& shape, DType dtype, unsigned rarity) {
  constexpr double kSpecial[] = {NAN, INFINITY, -INFINITY};
  const Array values = random_array(random, shape, DType::float64);
  for (double& value : values.span<double>())
    value = random() % rarity == 0 ? kSpecial[random() % 3] : std::round(4 * value) / 4;
  return packed(Context::reference(), values, dtype);
}

/// Each value is within `error` times the larger of itself and `floor`, or equal if not finite.
void expect_near(const std::vector<double>& actual, const std::vector<double>& expected,
                 double error, double floor = 1) {
  ASSERT_EQ(actual.size(), expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (actual[i] == expected[i] || (std::isnan(actual[i]) && std::isnan(expected[i]))) continue;
    ASSERT_TRUE(std::isfinite(expected[i])) << actual[i] << " at " << i;
    ASSERT_NEAR(actual[i], expected[i], error * std::max(std::abs(expected[i]), floor)) << i;
  }
}

void expect_like_reference(const Operator& run, double error, double floor = 1) {
  const std::vector<double> expected = doubles_of(run(Context::reference()));
  for_each_instruction_set(
      [&] { expect_near(doubles_of(run(Context())), expected, error, floor); });
}

void expect_same_rows(const Operator& run) {
  const auto rows_on = [&](const Context& ctx) { return to_vector<std::int32_t>(ctx, run(ctx)); };
  const std::vector<std::int32_t> expected = rows_on(Context::reference());
  for_each_instruction_set([&] { EXPECT_EQ(rows_on(Context()), expected); });
}

/// Cells in the items 0 and 2, which come one after the other or mixed.
Array cells_in_items(std::int64_t rows, bool is_mixed) {
  Rows cells;
  for (std::int64_t row = 0; row < rows; ++row)
    cells.push_back({(is_mixed ? row % 13 == 0 : row >= 70) ? 2 : 0, row, 0, 0});
  return host_coords(cells, 4);
}

TEST(SimdRows, ConvertEveryHalfValueAndRoundTiesToEven) {
  std::vector<std::uint16_t> bits(65535);
  std::iota(bits.begin(), bits.end(), 1);
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    const Array halves(bits.data(), dtype, {std::ssize(bits)}, Device::cpu());
    expect_like_reference([&](const Context& ctx) { return packed(ctx, halves, DType::float32); },
                          0);
    const Array between = packed(Context::reference(), halves, DType::float32);
    const auto values = between.span<float>();
    for (const float share : {0.5F, 0.01F}) {
      for (std::size_t i = 0; i + 1 < values.size(); ++i)
        values[i] += (values[i + 1] - values[i]) * share;
      expect_like_reference([&](const Context& ctx) { return packed(ctx, between, dtype); }, 0);
    }
  }
}

TEST(SimdRows, ActivateAtEveryMagnitude) {
  std::vector<float> values{NAN, INFINITY, 0, 0.5, 1.5, 2.5, 0.49999997F};
  for (int step = -300; step < 380; ++step) values.push_back(std::pow(10.0, step / 10.0));
  for (int step = 0; step < 2000; ++step) values.push_back(step / 17.0);
  for (std::size_t i = values.size(); i-- > 0;) values.push_back(-values[i]);
  const Array feats = Array::borrow(values.data(), {std::ssize(values), 1});
  for (int kind = 0; kind <= static_cast<int>(ActivationKind::round); ++kind) {
    SCOPED_TRACE(kind);
    const Activation activation{.kind = static_cast<ActivationKind>(kind), .beta = 2};
    const bool is_gelu = activation.kind == ActivationKind::gelu ||
                         activation.kind == ActivationKind::gelu_tanh ||
                         activation.kind == ActivationKind::gelu_fast;
    expect_like_reference(
        [&](const Context& ctx) { return elementwise(ctx, feats, {.activation = activation}); },
        1e-6, is_gelu ? 1 : 1e-30);
  }
}

TEST(SimdRows, NormalizeAndActivateARowWhereverItLies) {
  std::mt19937 random(1);
  for_each_layout([&](DType dtype, std::int64_t width) {
    const Array feats = random_array(random, {45, width}, dtype);
    copy_into(Context(), awkward_array(random, {5, width}, dtype, 20), feats.slice(0, 9, 14));
    const Norm norm{random_array(random, {width}, dtype), random_array(random, {width}, dtype)};
    const std::function<Array(const Context&, const Array&)> operators[] = {
        [&](const Context& ctx, const Array& x) { return layer_norm(ctx, x, norm); },
        [&](const Context& ctx, const Array& x) { return rms_norm(ctx, x); }, softmax_channels,
        [&](const Context& ctx, const Array& x) {
          return elementwise(ctx, x, {norm.weight, norm.bias, x, {ActivationKind::silu}});
        }};
    for (const auto& run : operators) {
      expect_like_reference([&](const Context& ctx) { return run(ctx, feats); }, tolerance(dtype));
      for_each_instruction_set([&] {
        expect_near(doubles_of(run(Context(), feats.slice(0, 3, 42))),
                    doubles_of(run(Context(), feats).slice(0, 3, 42)), 0);
      });
    }
  });
}

TEST(SimdRows, GatherAndReduceWithTiesAndMissingRows) {
  std::mt19937 random(2);
  for_each_layout([&](DType dtype, std::int64_t width) {
    for (const std::int64_t reads : {1, 3}) {
      std::vector<std::int32_t> index(40 * reads);
      for (std::int32_t& row : index) row = static_cast<std::int32_t>(random() % 42) - 1;
      const Array feats = awkward_array(random, {40, width}, dtype, 30);
      const RowMap map{Array::borrow(index.data(), {40, reads}), 40};
      const RowMap weighted{map.index, 40, random_array(random, {40, reads}, DType::float32)};
      for (const RowMap& each : {map, weighted}) {
        expect_like_reference([&](const Context& ctx) { return gather_rows(ctx, each, feats); },
                              tolerance(dtype));
        expect_like_reference(
            [&](const Context& ctx) { return reduce_rows(ctx, each, feats).values; },
            tolerance(dtype));
      }
      for (const Reduction how : {Reduction::mean, Reduction::max, Reduction::first}) {
        const auto reduced = [&](const Context& ctx) { return reduce_rows(ctx, map, feats, how); };
        expect_like_reference([&](const Context& ctx) { return reduced(ctx).values; },
                              tolerance(dtype));
        if (how != Reduction::mean)
          expect_same_rows([&](const Context& ctx) { return reduced(ctx).winners; });
      }
    }
  });
}

TEST(SimdRows, GatherMoreThanTheCachesHold) {
  std::mt19937 random(5);
  const Array feats = random_array(random, {9, 1040}, DType::float32);
  std::vector<std::int32_t> index(4100);
  for (std::int32_t& row : index) row = static_cast<std::int32_t>(random() % 10) - 1;
  const std::vector<float> zeros(1040);
  for_each_instruction_set([&] {
    const Array out = gather_rows(Context(), {Array::borrow(index.data(), {4100}), 9}, feats);
    for (std::size_t row = 0; row < index.size(); ++row) {
      const float* source = index[row] < 0 ? zeros.data() : feats.data<float>() + index[row] * 1040;
      ASSERT_TRUE(std::equal(source, source + 1040, out.data<float>() + row * 1040)) << row;
    }
  });
}

TEST(SimdRows, ConvolveGroupsOfAnyWidth) {
  std::mt19937 random(6);
  const Array cells = host_coords(random_cells(random, 3, 300, 8), 4);
  for (const DType dtype : kFloatTypes) {
    for (const auto& [groups, depth, columns] :
         {std::array{4, 16, 16}, {3, 5, 7}, {2, 3, 24}, {2, 9, 1}}) {
      const Array feats = random_array(random, {cells.rows(), groups * depth}, dtype);
      const Array weight = random_array(random, {27, depth, groups * columns}, dtype);
      const Array bias = depth == 3 ? Array() : random_array(random, {groups * columns}, dtype);
      const auto run = [&, count = groups](const Context& ctx) {
        return subm_conv(ctx, SparseTensor(CoordinateSet(ctx, cells), feats), weight, bias,
                         {.size = 3}, count)
            .feats();
      };
      expect_like_reference(run, tolerance(dtype));
    }
  }
}

TEST(SimdRows, LoadCellsAndFractionsAroundFaults) {
  std::mt19937 random(7);
  for (const DType dtype : {DType::float32, DType::float64}) {
    const Array positions = random_array(random, {700, 3}, dtype);
    copy_into(Context(), awkward_array(random, {20, 3}, dtype, 9), positions.slice(0, 250, 270));
    const std::int32_t real = 600;
    const Points points{.positions = positions, .active_rows = Array::borrow(&real, {1})};
    const VoxelGrid grid{.voxel_size = {0.1, 0.25, 0.3}, .origin = {0.5, 0, -7}};
    expect_like_reference([&](const Context& ctx) { return voxel_fractions(ctx, points, grid); },
                          0);
  }
  std::vector<std::int32_t> cells(4 * 500);
  std::iota(cells.begin(), cells.end(), 0);
  const Array coords = Array::borrow(cells.data(), {500, 4});
  EXPECT_EQ(to_vector<std::int32_t>(Context(), CoordinateSet(Context(), coords).coords()), cells);
  cells[4 * 200] = -1;
  EXPECT_THAT([&] { return CoordinateSet(Context(), coords); }, Fails("row 200"));
}

TEST(SimdRows, PoolAndBroadcastItemsWithTies) {
  std::mt19937 random(3);
  for_each_layout([&](DType dtype, std::int64_t width) {
    const std::int64_t rows = width == 7 ? 1200 : 120;  // The first takes three levels.
    const CoordinateSet set(Context(), cells_in_items(rows, random() % 2 == 0));
    const Array feats = awkward_array(random, {rows, width}, dtype, 2 * rows);
    for (const PoolMode mode : {PoolMode::sum, PoolMode::avg, PoolMode::max}) {
      expect_like_reference([&](const Context& ctx) { return global_pool(ctx, set, feats, mode); },
                            tolerance(dtype));
    }
    expect_same_rows(
        [&](const Context& ctx) { return global_max_pool_with_winners(ctx, set, feats).winners; });
    for (const BroadcastMode mode : {BroadcastMode::copy, BroadcastMode::add, BroadcastMode::mul}) {
      expect_like_reference(
          [&](const Context& ctx) {
            return broadcast(ctx, set, feats.slice(0, 0, 3), mode, feats);
          },
          0);
    }
  });
}

/// Normalises together the values that have the same `group_of(row, column)`, which is below 300.
template <class Group>
std::vector<double> normalised(std::vector<double> values, std::size_t width,
                               const Group& group_of) {
  std::array<long double, 300> counts{}, means{}, squares{};
  const auto group = [&](std::size_t i) { return group_of(i / width, i % width); };
  for (std::size_t i = 0; i < values.size(); ++i) {
    counts[group(i)] += 1;
    means[group(i)] += values[i];
  }
  const auto centred = [&](std::size_t i) {
    return values[i] - means[group(i)] / counts[group(i)];
  };
  for (std::size_t i = 0; i < values.size(); ++i) squares[group(i)] += centred(i) * centred(i);
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = centred(i) / std::sqrt(squares[group(i)] / counts[group(i)] + 1e-5L);
  return values;
}

TEST(SimdRows, NormalizeItemsAndGroupsFarFromZero) {
  std::mt19937 random(4);
  for_each_layout([&](DType dtype, std::int64_t width) {
    const std::int64_t rows = width < 16 ? 600 : 90;  // The first takes several blocks.
    const Array cells = cells_in_items(rows, random() % 2 == 0);
    const CoordinateSet set(Context(), cells);
    const Array wide = random_array(random, {rows, width}, DType::float64);
    for (double& value : wide.span<double>()) value += is_half(dtype) ? 8 : 3000;
    const Array feats = packed(Context(), wide, dtype);
    const auto expect = [&](const Operator& run, const auto& group_of) {
      const std::vector<double> expected = normalised(doubles_of(feats), width, group_of);
      for_each_instruction_set(
          [&] { expect_near(doubles_of(run(Context())), expected, tolerance(dtype)); });
    };
    expect([&](const Context& ctx) { return batch_norm(ctx, feats); },
           [](std::size_t, std::size_t col) { return col; });
    for (const std::int64_t groups : {width, width % 4 == 0 ? std::int64_t{2} : 1}) {
      const auto group_of = [&](std::size_t row, std::size_t col) {
        return cells.data<std::int64_t>()[4 * row] * groups + col / (width / groups);
      };
      expect([&](const Context& ctx) { return group_norm(ctx, set, feats, groups, 4); }, group_of);
      // The reference has the steps that a GPU takes.
      expect(
          [&](const Context&) { return group_norm(Context::reference(), set, feats, groups, 4); },
          group_of);
    }
  });
}

TEST(SimdRows, GroupNormRefusesWhatDoesNotFit) {
  const CoordinateSet set(Context(), cells_in_items(80, false));
  const Array feats = Context().zeros({80, 6}, DType::float32);
  EXPECT_THAT([&] { return group_norm(Context(), set, feats, 4, 3); }, Fails("divide 6 channels"));
  EXPECT_THAT([&] { return group_norm(Context(), set, feats, 2, 2); }, Fails("batch_size"));
}

}  // namespace
}  // namespace voxlace::test
