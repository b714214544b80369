#include <algorithm>
#include <cmath>

#include "arrays/workspace.h"
#include "instruction_sets.h"
#include "support.h"
#include "voxlace/model.h"

namespace voxlace::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

/// `checks` nodes that pass, then a `take`, whose result must fit the shape (2, 1).
Model taker(int checks) {
  std::string nodes;
  for (int i = 0; i < checks; ++i) {
    nodes += R"({"name": "c)" + std::to_string(i) +
             R"(", "op": "check", "inputs": ["x"], "message": "zero"},)";
  }
  return Model::from_graph(R"({
    "inputs": [{"name": "x", "kind": "tensor", "dtype": "float32", "shape": [null]},
               {"name": "i", "kind": "tensor", "dtype": "int64", "shape": [null]}],
    "nodes": [)" + nodes + R"(
      {"name": "t", "op": "take", "inputs": ["x", "i"], "source": "net.py:7"},
      {"name": "r", "op": "reshape", "inputs": ["t"], "shape": [2, 1]}],
    "outputs": [{"name": "y", "value": "r"}]})",
                           {});
}

TEST_P(EveryBackend, AModelReadsTheChecksThatItPutOffAtTheEndOfItsRun) {
  const Model model = taker(70);
  const auto run = [&](const std::vector<float>& x, const std::vector<std::int32_t>& index) {
    const ModelValues outputs =
        model.run(ctx().with_on_fault(OnFault::spoil), {{"x", array(x)}, {"i", array(index)}});
    return to_vector<float>(ctx(), std::get<Array>(outputs.at("y")));
  };
  EXPECT_THAT(run({5, 6, 7}, {-1, 0}), ElementsAre(7, 5));
  EXPECT_THAT([&] { run({5, 0, 7}, {9, 0}); },
              ThrowsMessage<ValueError>(HasSubstr(R"(node "c0": zero)")));
  const auto names_the_index = ThrowsMessage<ValueError>(
      HasSubstr(R"([model] node "t" (net.py:7): the index 9 is out of range for 3 rows)"));
  EXPECT_THAT([&] { run({5, 6, 7}, {9, 0}); }, names_the_index);
  // The reshape fails too, but later.
  EXPECT_THAT([&] { run({5, 6, 7}, {9}); }, names_the_index);
}

TEST(ModelArrays, TheArraysThatAreAliveAtOnceHaveALimit) {
  const Context ctx;
  arrays::Workspace space(ctx);
  // Only their sizes are read.
  const auto gibibyte = [] {
    return Array(nullptr, DType::uint8, {1 << 30}, {}, std::make_shared<int>());
  };
  std::vector<Array> alive;
  for (int i = 0; i < 9; ++i) space.count_result(gibibyte());
  for (int i = 0; i < 4; ++i) space.count_result(alive.emplace_back(gibibyte()));
  space.count_result(alive[0].slice(0, 1, 1 << 30));
  EXPECT_THAT([&] { space.count_result(gibibyte()); },
              ThrowsMessage<ValueError>(HasSubstr("kMaxFullArrays")));
  space.count_input(Array(nullptr, DType::uint8, {2 << 20}));
  EXPECT_NO_THROW(space.count_result(gibibyte()));
}

TEST(ModelArrays, VectorKernelsMatchTheReferenceOnEveryInstructionSet) {
  constexpr std::int64_t kSide = 139;
  std::vector<float> values(kSide * kSide);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(1 + i % 397) / 4;
  for (const std::string node :
       {R"("matmul", "inputs": ["x", "x"])", R"("elementwise", "function": "log", "inputs": ["x"])",
        R"("elementwise", "function": "sin", "inputs": ["x"])",
        R"("elementwise", "function": "sigmoid", "inputs": ["x"])"}) {
    const Model model = Model::from_graph(R"({
      "inputs": [{"name": "x", "kind": "tensor", "dtype": "float32", "shape": [null, null]}],
      "nodes": [{"name": "y", "op": )" + node +
                                              R"(}],
      "outputs": [{"name": "y", "value": "y"}]})",
                                          {});
    const auto run = [&](const Context& ctx) {
      const Array x = Array::borrow(values.data(), {kSide, kSide});
      return to_vector<float>(ctx, std::get<Array>(model.run(ctx, {{"x", x}}).at("y")));
    };
    const std::vector<float> expected = run(Context::reference());
    for_each_instruction_set([&] {
      EXPECT_TRUE(std::ranges::equal(run(Context()), expected, [](float got, float wanted) {
        return std::abs(got - wanted) <= 1e-6F * (1 + std::abs(wanted));
      })) << node;
    });
  }
}

}  // namespace
}  // namespace voxlace::test
