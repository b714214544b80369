#include "voxlace/convolution.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>

#include "instruction_sets.h"
#include "relation_cases.h"
#include "voxlace/layers.h"

namespace voxlace::test {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

/// Random host operands of one layer.
struct Operands {
  Array feats;
  Array weight;
  Array bias;
  Array grad;

  Operands(std::mt19937& random, const KernelRelation& relation, std::int64_t in, std::int64_t out,
           DType dtype)
      : feats(random_array(random, {relation.n_in(), in}, dtype)),
        weight(random_array(random, {relation.n_kernels(), in, out}, dtype)),
        bias(random_array(random, {out}, dtype)),
        grad(random_array(random, {relation.n_out(), out}, dtype)) {}

  /// The output, the output with `grad` as its residual and a ReLU, and both gradients, on the
  /// host.
  [[nodiscard]] std::array<std::vector<double>, 4> results(const Context& ctx,
                                                           const KernelRelation& relation) const {
    const Array x = to_device(ctx, feats);
    const Array w = to_device(ctx, weight);
    const Array g = to_device(ctx, grad);
    const auto read = [&](const Array& values) { return doubles_of(values, ctx); };
    return {read(convolve(ctx, relation, x, w)),
            read(convolve(ctx, relation, x, pack_weight(ctx, w, to_device(ctx, bias), x.dtype()),
                          {g, true})),
            read(convolve(ctx, relation.T(), g, w.swapaxes(1, 2))),
            read(convolve_weight_grad(ctx, relation, x, g))};
  }
};

void expect_like_reference(const Context& ctx, std::mt19937& random, const RelationCase& c,
                           std::int64_t in, std::int64_t out, DType dtype) {
  SCOPED_TRACE(::testing::Message()
               << c << ", " << in << " to " << out << " channels of " << dtype);
  const KernelRelation reference = c.build(Context::reference());
  const Operands operands(random, reference, in, out, dtype);
  const auto expected = operands.results(Context::reference(), reference);
  const auto actual = operands.results(ctx, c.build(ctx));
  for (std::size_t i = 0; i < expected.size(); ++i) {
    EXPECT_LE(relative_error(actual[i], expected[i]), tolerance(dtype)) << "result " << i;
  }
}

/// A dense convolution of the input, zero-filled over its box, read at the output's cells. It knows
/// nothing of sets, offsets or relations.
std::vector<double> dense_convolution(const RelationCase& c, const Rows& output,
                                      const Operands& operands) {
  constexpr std::int64_t kRadius = 10;
  const std::int64_t in = operands.feats.cols();
  const std::int64_t out = operands.bias.rows();
  const auto flat = [&](const std::vector<std::int64_t>& site) {
    return in * std::accumulate(site.begin() + 1, site.end(), site[0],
                                [](std::int64_t at, std::int64_t value) {
                                  return at * 2 * kRadius + value + kRadius;
                                });
  };
  std::vector<std::int64_t> past_the_end(static_cast<std::size_t>(c.dims) + 1, -kRadius);
  past_the_end[0] = 3;
  std::vector<double> grid(static_cast<std::size_t>(flat(past_the_end)));
  const double* feats = operands.feats.data<double>();
  for (const auto& site : c.input) {
    std::copy_n(feats, in, grid.data() + flat(site));
    feats += in;
  }

  std::vector<double> result(output.size() * static_cast<std::size_t>(out));
  double* sums = result.data();
  for (const auto& site : output) {
    for (std::int64_t tap = 0; tap < operands.weight.rows(); ++tap) {
      auto source = site;
      bool in_box = true;
      for (std::int64_t rest = tap, axis = c.dims - 1; axis >= 0;
           rest /= c.spec.size[static_cast<int>(axis--)]) {
        const auto a = static_cast<int>(axis);
        const std::int64_t size = c.spec.size[a];
        const std::int64_t shift =
            (rest % size - size % 2 * (size / 2)) * c.spec.dilation[a] - c.spec.padding[a];
        std::int64_t& at = source[static_cast<std::size_t>(axis) + 1];
        in_box = in_box && (c.is_fine_to_coarse() || (at - shift) % c.spec.stride[a] == 0);
        at =
            c.is_fine_to_coarse() ? at * c.spec.stride[a] + shift : (at - shift) / c.spec.stride[a];
        in_box = in_box && -kRadius <= at && at < kRadius;
      }
      for (std::int64_t i = 0; in_box && i < in * out; ++i) {
        sums[i % out] += grid.data()[flat(source) + i / out] *
                         operands.weight.data<double>()[tap * in * out + i];
      }
    }
    sums += out;
  }
  return result;
}

double dot(const std::vector<double>& a, const Array& b) {
  return std::inner_product(a.begin(), a.end(), b.data<double>(), 0.0);
}

TEST_P(EveryBackend, ConvolutionEqualsDenseConvolutionAndGradientsAreItsTransposes) {
  std::mt19937 random(3);
  for (const RelationCase& c : random_relations(random, 2)) {
    SCOPED_TRACE(c);
    const KernelRelation relation = c.build(ctx());
    const Operands operands(random, relation, 3, 2, DType::float64);
    const auto [out, fused, feats_grad, weight_grad] = operands.results(ctx(), relation);
    EXPECT_LE(relative_error(out, dense_convolution(c, rows_of(relation.output()), operands)),
              1e-13);
    EXPECT_NEAR(dot(feats_grad, operands.feats), dot(out, operands.grad), 1e-9);
    EXPECT_NEAR(dot(weight_grad, operands.weight), dot(out, operands.grad), 1e-9);
  }
}

TEST_P(FastBackend, ConvolutionEqualsTheReferenceOnEveryKindOfRelation) {
  std::mt19937 random(4);
  std::uniform_int_distribution<std::int64_t> channels(1, 80);
  for (const DType dtype : kFloatTypes) {
    for (const RelationCase& c : random_relations(random, 1)) {
      expect_like_reference(ctx(), random, c, channels(random), channels(random), dtype);
    }
  }
}

TEST_P(FastBackend, ConvolutionEqualsTheReferenceAtEveryWidth) {
  std::mt19937 random(5);
  const RelationCase c{.input = random_cells(random, 3, 700, 12)};
  const std::vector<std::pair<int, int>> widths{
      {1, 1},   {4, 32},   {16, 16},   {17, 33},   {32, 32},   {48, 48},  {32, 64},  {64, 64},
      {96, 96}, {128, 96}, {128, 128}, {192, 128}, {256, 256}, {384, 20}, {100, 300}};
  for (const DType dtype : kFloatTypes) {
    for (const auto& [in, out] : widths) expect_like_reference(ctx(), random, c, in, out, dtype);
  }
}

TEST_P(FastBackend, ConvolutionEqualsTheReferenceOnManyRowsAndManyTaps) {
  std::mt19937 random(6);
  const RelationCase many_rows{.input = random_cells(random, 3, 80000, 90)};
  const RelationCase many_taps{.spec = {.size = 5}, .input = random_cells(random, 3, 900, 12)};
  for (const int channels : {16, 32, 64, 128})
    expect_like_reference(ctx(), random, many_rows, channels, channels, DType::float16);
  for (const auto& [in, out] : {std::pair{18, 54}, {20, 108}, {16, 192}})
    expect_like_reference(ctx(), random, many_rows, in, out, DType::bfloat16);
  expect_like_reference(ctx(), random, many_rows, 24, 40, DType::float32);
  const RelationCase many_strided{
      .kind = Kind::forward, .spec = {.size = 3, .stride = 2}, .input = many_rows.input};
  expect_like_reference(ctx(), random, many_strided, 8, 8, DType::float32);
  for (const DType dtype : kFloatTypes) {
    for (const int channels : {8, 72})
      expect_like_reference(ctx(), random, many_taps, channels, channels, dtype);
  }
}

TEST_P(FastBackend, ConvolutionEqualsTheReferenceOnWideLayers) {
  std::mt19937 random(12);
  // Three taps keep the reference quick. The weight gradient splits only those of many rows.
  const KernelSpec spec{.size = {1, 1, 3}};
  const RelationCase few_rows{.spec = spec, .input = random_cells(random, 3, 40, 4)};
  const RelationCase more_rows{.spec = spec, .input = random_cells(random, 3, 900, 10)};
  for (const DType dtype : {DType::float16, DType::float32}) {
    expect_like_reference(ctx(), random, few_rows, 1024, 1100, dtype);
    expect_like_reference(ctx(), random, more_rows, 108, 250, dtype);
  }
}

TEST_P(EveryBackend, AWeightPackedWithABatchNormDoesTheWorkOfBoth) {
  std::mt19937 random(11);
  const RelationCase c{.input = random_cells(random, 3, 300, 9)};
  const Context exact = Context::reference();
  const KernelRelation reference = c.build(exact);
  const auto here = [&](const Array& values) { return to_device(ctx(), values); };
  for (const DType dtype : kFloatTypes) {
    for (const std::int64_t channels : {1, 21, 96}) {
      SCOPED_TRACE(::testing::Message() << channels << " channels of " << dtype);
      const Operands layer(random, reference, 24, channels, dtype);
      const Array bias = channels == 21 ? Array() : layer.bias;
      const auto values = [&](DType type) { return random_array(random, {channels}, type); };
      const Norm norm{values(dtype), values(DType::float64), values(DType::float32),
                      elementwise(exact, values(dtype).reshaped({1, channels}),
                                  {.activation = {ActivationKind::relu}})
                          .reshaped({channels}),
                      0.25};
      const PackedWeight both = pack_weight(
          ctx(), here(layer.weight), here(bias), dtype,
          {here(norm.weight), here(norm.bias), here(norm.mean), here(norm.var), norm.eps});
      const Array actual = convolve(ctx(), c.build(ctx()), here(layer.feats), both);
      const Array expected =
          batch_norm(exact, convolve(exact, reference, layer.feats, layer.weight, bias), norm);
      EXPECT_LE(relative_error(doubles_of(actual, ctx()), doubles_of(expected, exact)),
                tolerance(dtype));
    }
  }
}

TEST_P(EveryBackend, WeightsPackedTogetherActAsIfPackedApart) {
  std::mt19937 random(12);
  const KernelRelation relation =
      RelationCase{.input = random_cells(random, 3, 100, 6)}.build(ctx());
  const auto drawn = [&](const Shape& shape, DType dtype) {
    return to_device(ctx(), random_array(random, shape, dtype));
  };
  for (const DType dtype : {DType::float16, DType::float32}) {
    std::vector<UnpackedLayer> layers;
    for (int i = 0; i < 22; ++i) {
      const std::int64_t width = i % 6 == 0 ? 16 + 8 * i / 3 : 1 + 3 * i;
      const DType stored = i == 2 ? DType::float32 : dtype;
      const auto values = [&] { return drawn({width}, stored); };
      layers.push_back({i % 2 == 0 ? drawn({27, 12, width}, stored)
                                   : drawn({27, width, 12}, stored).swapaxes(1, 2),
                        i % 3 == 0 ? values() : Array(),
                        i % 4 == 1 ? Norm{values(), values(), values(), values(), 2} : Norm()});
    }
    const Array feats = drawn({relation.n_in(), 12}, dtype);
    const std::vector<PackedWeight> together = pack_weights(ctx(), layers, dtype);
    const std::vector<PackedWeight> borrowed = borrow_weights(ctx(), layers, dtype);
    ASSERT_EQ(together.size(), layers.size());
    for (std::size_t i = 0; i < layers.size(); ++i) {
      const auto& [weight, bias, norm] = layers[i];
      const PackedWeight apart = norm.var.defined() ? pack_weight(ctx(), weight, bias, dtype, norm)
                                                    : pack_weight(ctx(), weight, bias, dtype);
      const auto expected = floats(convolve(ctx(), relation, feats, apart));
      EXPECT_EQ(floats(convolve(ctx(), relation, feats, together[i])), expected) << i;
      EXPECT_EQ(floats(convolve(ctx(), relation, feats, borrowed[i])), expected) << i;
    }
  }
  EXPECT_TRUE(pack_weights(ctx(), {}, DType::float32).empty());
}

TEST_P(EveryBackend, ABatchNormIsPackedOnlyWithStatisticsForEachChannel) {
  const auto zeros = [&](const Shape& shape) { return ctx().zeros(shape, DType::float32); };
  const auto with = [&](const Norm& norm) {
    return [=, this] { return pack_weight(ctx(), zeros({27, 4, 8}), {}, DType::float32, norm); };
  };
  EXPECT_THAT(with({.mean = zeros({8})}), Fails("needs a mean and a variance"));
  EXPECT_THAT(with({.mean = zeros({8}), .var = zeros({4})}), Fails("var must have shape"));
  const UnpackedLayer layers[] = {{zeros({27, 4, 8}), {}, {.mean = zeros({8})}}};
  EXPECT_THAT([&] { return pack_weights(ctx(), layers, DType::float32); },
              Fails("needs a mean and a variance"));
}

TEST_P(EveryBackend, BitsDependNeitherOnThreadsNorOnRowOrder) {
  std::mt19937 random(7);
  RelationCase c{.input = random_cells(random, 3, 2500, 24)};
  const KernelRelation relation = c.build(ctx());
  std::ranges::reverse(c.input);
  const KernelRelation reversed = c.build(ctx());
  std::vector<std::int32_t> flip(c.input.size());
  std::iota(flip.rbegin(), flip.rend(), 0);
  const RowMap flipped{array(flip), relation.n_in()};
  const int threads = get_num_threads();
  for (const DType dtype : {DType::float16, DType::float32}) {
    for (const int channels : {24, 72}) {
      const Operands operands(random, relation, channels, channels, dtype);
      set_num_threads(1);
      const auto serial = operands.results(ctx(), relation);
      set_num_threads(5);
      EXPECT_EQ(operands.results(ctx(), relation), serial);
      const Array feats = gather_rows(ctx(), flipped, to_device(ctx(), operands.feats));
      EXPECT_EQ(
          floats(gather_rows(ctx(), flipped,
                             convolve(ctx(), reversed, feats, to_device(ctx(), operands.weight)))),
          serial[0]);
    }
  }
  set_num_threads(threads);
}

TEST_P(FastBackend, BitsDoNotDependOnHowManyRowsThereAre) {
  std::mt19937 random(10);
  RelationCase c{.input = random_cells(random, 3, 500, 10)};
  const KernelRelation alone = c.build(ctx());
  for (std::int64_t x = 0; x < 30000; ++x) c.input.push_back({3, x, x % 2, 0});
  const KernelRelation among_many = c.build(ctx());
  for (const DType dtype : {DType::bfloat16, DType::float32}) {
    for (const auto& [in, channels] : {std::pair{24, 48}, {24, 256}, {6, 96}, {40, 128}}) {
      const Array feats = to_device(ctx(), random_array(random, {among_many.n_in(), in}, dtype));
      const Array weight = to_device(ctx(), random_array(random, {27, in, channels}, dtype));
      EXPECT_EQ(floats(convolve(ctx(), among_many, feats, weight).slice(0, 0, alone.n_out())),
                floats(convolve(ctx(), alone, feats.slice(0, 0, alone.n_in()), weight)));
    }
  }
}

void scale(const Array& values, int exponent) {
  for (float& value : std::span(values.data<float>(), values.size()))
    value = std::ldexp(value, exponent);
}

TEST_P(FastBackend, Float32KeepsItsAccuracyForTinyAndHugeValues) {
  std::mt19937 random(13);
  const RelationCase c{.input = random_cells(random, 3, 400, 9)};
  const KernelRelation reference = c.build(Context::reference());
  // Powers of two for the features, and for the weight and the gradient.
  const std::vector<std::pair<int, int>> exponents{{0, 0},     {-140, 100}, {100, -140}, {-60, -60},
                                                   {127, -30}, {-30, 120},  {55, 55}};
  for (const int channels : {20, 64, 130}) {
    for (const auto& [of_feats, of_others] : exponents) {
      SCOPED_TRACE(::testing::Message() << channels << ", " << of_feats << ", " << of_others);
      const Operands operands(random, reference, channels, channels, DType::float32);
      scale(operands.feats, of_feats);
      scale(operands.weight, of_others);
      scale(operands.grad, of_others);
      const auto expected = operands.results(Context::reference(), reference);
      const auto actual = operands.results(ctx(), c.build(ctx()));
      EXPECT_LE(relative_error(actual[0], expected[0]), 2e-6);
      EXPECT_LE(relative_error(actual[3], expected[3]), 2e-6);
    }
  }
}

TEST_P(FastBackend, InfinitiesAndNansReachTheResultsThatTheyWouldInTheReference) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  std::mt19937 random(14);
  const RelationCase c{.input = random_cells(random, 3, 400, 12)};
  const KernelRelation reference = c.build(Context::reference());
  const auto kinds = [](std::vector<double> values) {
    for (double& value : values) value = std::isfinite(value) ? 0 : std::isnan(value) ? 1 : value;
    return values;
  };
  for (const int channels : {8, 40, 128}) {
    const Operands operands(random, reference, channels, channels, DType::float32);
    for (const float value : {kInfinity, -kInfinity, kInfinity, std::nanf("")}) {
      for (const Array& values : {operands.feats, operands.grad})
        values.data<float>()[random() % values.size()] = value;
    }
    const auto expected = operands.results(Context::reference(), reference);
    for (const bool allows_tf32 : {false, true}) {
      const auto actual = operands.results(ctx().with_tf32(allows_tf32), c.build(ctx()));
      for (std::size_t i = 0; i < expected.size(); ++i)
        EXPECT_EQ(kinds(actual[i]), kinds(expected[i])) << channels << " channels, result " << i;
    }
  }
}

TEST_P(FastBackend, OnlyAGpuThatIsAllowedToRoundsToTf32) {
  std::mt19937 random(15);
  for (const int rows : {300, 9000}) {
    const RelationCase c{.spec = {.size = {1, 1, 3}}, .input = random_cells(random, 3, rows, 30)};
    const KernelRelation reference = c.build(Context::reference());
    for (const auto& [in, out] : {std::pair{24, 16}, {32, 32}, {64, 64}, {20, 96}, {20, 256}}) {
      const Operands operands(random, reference, in, out, DType::float32);
      const auto expected = operands.results(Context::reference(), reference);
      const auto actual = operands.results(ctx().with_tf32(), c.build(ctx()));
      for (std::size_t i = 0; i < expected.size(); ++i) {
        const double error = relative_error(actual[i], expected[i]);
        EXPECT_LE(error, 1e-3) << in << " to " << out << ", result " << i;
        EXPECT_EQ(error > tolerance(DType::float32), ctx().device().is_cuda());
      }
    }
  }
}

TEST(CpuBackend, EqualsTheReferenceWithEveryInstructionSetOfThisProcessor) {
  std::mt19937 random(11);
  const RelationCase c{.input = random_cells(random, 3, 300, 9)};
  for_each_instruction_set([&] {
    for (const DType dtype : kFloatTypes) {
      for (const int channels : {1, 11, 24, 40, 70, 270})
        expect_like_reference(Context(), random, c, 19, channels, dtype);
      // Whole vectors, whose weight gradient reads rows in place, with each shape of last tile.
      for (const int in : {2, 10, 18}) {
        for (const int out : {8, 16, 32, 48, 80})
          expect_like_reference(Context(), random, c, in, out, dtype);
      }
    }
  });
}

TEST_P(EveryBackend, PaddingRowsAffectNothingAndComeOutAsZeros) {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  const Rows rows{{0, 0, 0, 0}, {0, 1, 0, 0}, {0, 2, 0, 0}, {-7, 1, 0, 0}};
  const CoordinateSet set(ctx(), coords(rows), {.active_rows = array<std::int32_t>({2})});
  const KernelRelation relation =
      build_submanifold_kernel_relation(ctx(), set, {.size = {3, 1, 1}});
  for (const DType dtype : kFloatTypes) {
    const Array feats = packed(ctx(), column({1, 10, kNan, kNan}), dtype);
    const Array weight = packed(ctx(), array<float>({1, 2, 3}, {3, 1, 1}), dtype);
    EXPECT_THAT(
        floats(convolve(ctx(), relation, feats, weight, packed(ctx(), array<float>({100}), dtype))),
        ElementsAre(132, 121, 0, 0));
    EXPECT_THAT(floats(convolve_weight_grad(ctx(), relation, feats, feats)),
                ElementsAre(10, 101, 10));
  }
}

TEST_P(EveryBackend, RowsWithoutEdgesGetTheBiasAndEmptySetsWork) {
  std::mt19937 random(8);
  for (const DType dtype : kFloatTypes) {
    for (const int channels : {3, 128}) {
      const KernelRelation relation = build_target_kernel_relation(ctx(), line({}), line({4, 9}));
      const Operands operands(random, relation, channels, channels, dtype);
      const auto [out, fused, feats_grad, weight_grad] = operands.results(ctx(), relation);
      EXPECT_EQ(out, std::vector<double>(2 * static_cast<std::size_t>(channels)));
      EXPECT_NEAR(fused[0], std::max(floats(operands.bias)[0] + floats(operands.grad)[0], 0.0),
                  2 * tolerance(dtype));
      EXPECT_TRUE(feats_grad.empty());
      EXPECT_THAT(weight_grad, Each(0));
    }
  }
}

TEST_P(EveryBackend, WeightsComeInEitherLayoutAndOperandsAsViews) {
  std::mt19937 random(9);
  const KernelRelation relation =
      RelationCase{.input = random_cells(random, 3, 200, 7)}.build(ctx());
  for (const DType dtype : {DType::float16, DType::float32}) {
    const Array wide = to_device(ctx(), random_array(random, {relation.n_in() * 8 + 1}, dtype));
    const Array misaligned = wide.slice(0, 1, wide.rows()).reshaped({relation.n_in(), 8});
    const Array weight = to_device(ctx(), random_array(random, {5, 3, 3, 3, 8}, DType::float32));
    const Array taps_first =
        packed(ctx(), weight.reshaped({5, 27, 8}).swapaxes(0, 1).swapaxes(1, 2), dtype);
    const Array by_columns = packed(ctx(), misaligned.swapaxes(0, 1)).swapaxes(0, 1);
    EXPECT_EQ(floats(convolve(ctx(), relation, misaligned, weight)),
              floats(convolve(ctx(), relation, by_columns, taps_first)));
    EXPECT_EQ(
        floats(convolve_weight_grad(ctx(), relation, misaligned, misaligned, DType::float32)),
        floats(convolve_weight_grad(ctx(), relation, by_columns, by_columns, DType::float32)));
  }
}

TEST_P(FastBackend, BitsDoNotDependOnWhereTheOperandsLie) {
  std::mt19937 random(14);
  const KernelRelation relation =
      RelationCase{.spec = {.size = {1, 3, 3}}, .input = random_cells(random, 3, 300, 8)}.build(
          ctx());
  // A copy that starts `shift` values into its memory, with `gap` NaNs after each last axis.
  const auto moved = [&](const Array& values, std::int64_t shift, std::int64_t gap = 0) {
    const std::int64_t length = values.shape().back();
    Shape shape = values.shape();
    shape[values.rank() - 1] += gap;
    const std::int64_t count = values.size() / length * shape.back();
    const Array nans = Context().empty({shift + count}, DType::float32);
    std::fill_n(nans.data<float>(), nans.size(), std::numeric_limits<float>::quiet_NaN());
    const Array place = to_device(ctx(), packed(Context(), nans, values.dtype()))
                            .slice(0, shift, shift + count)
                            .reshaped(shape)
                            .slice(values.rank() - 1, 0, length);
    copy_into(ctx(), values, place);
    return place;
  };
  for (const DType dtype : {DType::float16, DType::float32}) {
    for (const auto& [in, out] :
         {std::pair{6, 32}, {32, 16}, {48, 96}, {54, 54}, {108, 20}, {33, 72}, {64, 301}}) {
      const Operands given(random, relation, in, out, dtype);
      const Array feats = to_device(ctx(), given.feats);
      const Array weight = to_device(ctx(), given.weight);
      const Array bias = to_device(ctx(), given.bias);
      const Array residual = to_device(ctx(), given.grad);
      const auto expected = floats(convolve(
          ctx(), relation, feats, pack_weight(ctx(), weight, bias, dtype), {residual, true}));
      for (const auto& [shift, gap] : {std::pair{0, 0}, {0, 8}, {4, 0}, {2, 2}, {1, 0}}) {
        for (const Array& taps :
             {moved(weight, shift, gap), moved(weight.swapaxes(1, 2), shift, gap).swapaxes(1, 2)}) {
          for (const int rows_shift : {0, 2, 4}) {
            EXPECT_EQ(floats(convolve(ctx(), relation, moved(feats, rows_shift),
                                      borrow_weight(ctx(), taps, moved(bias, shift), dtype),
                                      {moved(residual, rows_shift), true})),
                      expected)
                << dtype << ", " << in << " to " << out << ", steps " << taps.strides()
                << ", shifts " << shift << " and " << rows_shift;
          }
        }
      }
    }
  }
}

TEST_P(EveryBackend, GoingDownAndBackUpKeepsTheRowsAndTheirOrder) {
  const SparseTensor x(line({3, 0, 2}), column({1, 2, 4}));
  const Array weight = array<float>({1, 10}, {2, 1, 1});
  const KernelSpec spec{.size = {2, 1, 1}, .stride = {2, 1, 1}};
  const SparseTensor down = conv(ctx(), x, weight, {}, spec);
  EXPECT_THAT(floats(down.feats()), ElementsAre(2, 14));
  const SparseTensor up = conv_transpose(ctx(), down, weight, {}, spec, x.set());
  EXPECT_EQ(up.coord_key(), x.coord_key());
  EXPECT_THAT(floats(up.feats()), ElementsAre(140, 2, 14));
  EXPECT_THAT(floats(generative_conv_transpose(ctx(), down, weight, {}, spec).feats()),
              ElementsAre(2, 20, 14, 140));
  EXPECT_THAT(
      floats(
          subm_conv(ctx(), x, array<float>({1, 2, 3}, {3, 1, 1}), {}, {.size = {3, 1, 1}}).feats()),
      ElementsAre(6, 4, 11));
}

TEST_P(EveryBackend, ConvolutionNamesTheArgumentThatDoesNotFit) {
  const KernelRelation relation = build_submanifold_kernel_relation(ctx(), line({0, 1}));
  const auto with = [&](const Shape& feats, const Shape& weight, DType dtype = DType::float32) {
    return [=, this] {
      return convolve(ctx(), relation, ctx().zeros(feats, DType::float32),
                      ctx().zeros(weight, dtype));
    };
  };
  EXPECT_THAT(with({3, 4}, {27, 4, 8}), Fails("feats must have 2 rows"));
  EXPECT_THAT(with({2, 4}, {8, 4, 8}), Fails("8 taps"));
  EXPECT_THAT(with({2, 4}, {27, 5, 8}), Fails("takes 5 input channels"));
  EXPECT_THAT(with({2, 4}, {8, 1, 3, 9, 4}), Fails("size is (3, 3, 3)"));
  EXPECT_THAT(with({2, 4}, {27, 4, 8}, DType::float64), Fails<TypeError>("weight is float64"));
}

}  // namespace
}  // namespace voxlace::test
