#include "voxlace/quantized.h"

#include "support.h"

namespace voxlace::test {
namespace {

using ::testing::ElementsAre;

TEST_P(EveryBackend, QuantizedCodesArePackedLowBitsFirst) {
  // From -1 to 6.5 in steps of a half: the codes are 1, 0 and 15.
  const QuantizedWeight q = quantize_weight(ctx(), array<float>({-0.5, -1, 6.5}, {1, 3}));
  EXPECT_THAT(to_vector<std::uint32_t>(ctx(), q.weight), ElementsAre(0xF01, 0, 0, 0));
  EXPECT_THAT(floats(q.scales), ElementsAre(0.5));
  EXPECT_THAT(floats(q.biases), ElementsAre(-1));
  EXPECT_THAT(floats(dequantize_weight(ctx(), q)), ElementsAre(-0.5, -1, 6.5));

  const SparseTensor x(line({0}), array<float>({2, 1, 4}, {1, 3}));
  EXPECT_THAT(floats(linear_layer(ctx(), x, q, array<float>({10})).feats()), ElementsAre(34));
}

TEST_P(EveryBackend, ConvolutionsTakeQuantizedWeights) {
  const QuantizedWeight q =
      quantize_weight(ctx(), array<float>({1, 10, 100}, {3, 1, 1}), {.bits = 8});
  const SparseTensor x(line({0, 1}, 2), column({1, 2}));
  const KernelSpec spec{.size = {3, 1, 1}};
  EXPECT_THAT(floats(conv(ctx(), x, q, {}, spec).feats()), ElementsAre(210, 21));
  EXPECT_THAT(floats(subm_conv(ctx(), x, q, {}, spec).feats()), ElementsAre(210, 21));
  EXPECT_THAT(floats(conv_transpose(ctx(), x, q, {}, spec, x.set()).feats()), ElementsAre(12, 120));
  EXPECT_THAT(floats(generative_conv_transpose(ctx(), x, q, {}, spec).feats()),
              ElementsAre(1, 12, 120, 200));

  const KernelRelation relation = build_kernel_relation(ctx(), x.set(), spec);
  EXPECT_THAT(floats(convolve(ctx(), relation, x.feats(), q)), ElementsAre(210, 21));
  const PackedWeight once = pack_weight(ctx(), q, {}, DType::float32);
  EXPECT_THAT(floats(convolve(ctx(), relation, x.feats(), once)), ElementsAre(210, 21));
}

}  // namespace
}  // namespace voxlace::test
