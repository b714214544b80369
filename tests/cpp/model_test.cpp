#include "voxlace/model.h"

#include <cmath>
#include <thread>

#include "scratch_folder.h"
#include "support.h"
#include "voxlace/voxel_features.h"

namespace voxlace::test {
namespace {

using ::testing::ElementsAre;

// Down, up onto the input's cells, a residual and a ReLU, along one axis.
constexpr std::string_view kUNet = R"({
  "inputs": [{"name": "x", "kind": "sparse", "dims": 3, "channels": 1}],
  "nodes": [
    {"name": "down", "op": "conv", "inputs": ["x"], "weight": "w", "kernel_size": [2, 1, 1],
     "stride": [2, 1, 1]},
    {"name": "unread", "op": "subm_conv", "inputs": ["x"], "weight": "three",
     "kernel_size": [3, 1, 1]},
    {"name": "up", "op": "conv_transpose", "inputs": ["down", "x"], "weight": "w", "bias": "b",
     "kernel_size": [2, 1, 1], "stride": [2, 1, 1]},
    {"name": "sum", "op": "add", "inputs": ["x", "up"]},
    {"name": "relu", "op": "activation", "inputs": ["sum"], "kind": "relu"}],
  "outputs": [{"name": "y", "value": "relu"}]})";

// Labels a point 1 if its voxel's points lie, on average, in the upper half.
constexpr std::string_view kLabeller = R"({
  "inputs": [{"name": "p", "kind": "points", "dims": 2}],
  "nodes": [
    {"name": "v", "op": "voxelize", "inputs": ["p"], "voxel_size": 2, "features": ["offset"]},
    {"name": "s", "op": "scale_shift", "inputs": ["v"], "scale": "scale", "shift": "shift"},
    {"name": "l", "op": "argmax", "inputs": ["s", "p"]}],
  "outputs": [{"name": "labels", "value": "l"}], "classes": ["low", "high"]})";

io::NamedArrays weights() {
  static constexpr float kValues[] = {1, 10, -5, 0, 1, 0.5, 0};
  return {{"w", Array::borrow(kValues, {2, 1, 1})},
          {"three", Array::borrow(kValues, {3, 1, 1})},
          {"b", Array::borrow(kValues + 2, {1})},
          {"scale", Array::borrow(kValues + 3, {2})},
          {"shift", Array::borrow(kValues + 5, {2})}};
}

std::string replaced(std::string_view text, std::string_view part, std::string_view with) {
  return std::string(text).replace(text.find(part), part.size(), with);
}

TEST_P(EveryBackend, ModelReturnsToItsSkipInEveryType) {
  // Down gives {0: 2, 1: 14} and up [140, 2, 14]; then come the bias of -5, x and the ReLU.
  const SparseTensor x(line({3, 0, 2}), column({1, 2, 4}));
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32, DType::float64}) {
    const SparseTensor y = Model::from_graph(kUNet, weights(), {dtype})(ctx(), x);
    EXPECT_THAT(floats(y.feats()), ElementsAre(136, 0, 13));
    EXPECT_EQ(y.feats().dtype(), dtype);
    EXPECT_EQ(y.coord_key(), x.coord_key());
  }
}

TEST(Model, SharesRelationsFusesLayersAndSkipsWhatNothingReads) {
  const ModelInfo info = Model::from_graph(kUNet, weights()).info();
  EXPECT_EQ(info.relations, 1);
  EXPECT_EQ(info.layers, 2);
}

TEST_P(EveryBackend, ModelLabelsPointsFromTheHostOrTheDevice) {
  const Model model = Model::from_graph(kLabeller, weights());
  const std::vector<double> points{0, 1.9, 1, 0.3, NAN, 0, -1, -1.5};
  EXPECT_THAT(ints(model(ctx(), Points{array(points, {4, 2})})), ElementsAre(1, 1, -1, 0));
  EXPECT_THAT(
      ints(model(ctx(), Points{Array::borrow(points.data(), {4, 2}), array<int>({0, 1, 0, 0})})),
      ElementsAre(1, 0, -1, 0));
  EXPECT_THAT(ints(model(ctx(), Points{Array::borrow(points.data(), {0, 2})})), ElementsAre());
}

TEST_P(EveryBackend, ReplayedFramesOfAnySizeGiveTheBitsOfPlainRuns) {
  const std::string two_outputs =
      replaced(kUNet, R"({"name": "y")", R"({"name": "z", "value": "down"}, {"name": "y")");
  const Model plain = Model::from_graph(two_outputs, weights());
  const Model replayed = Model::from_graph(two_outputs, weights(), {.replay = true});
  std::mt19937 random(3);
  // The sparse fourth frame fits the input's room, but has too many parents.
  for (const auto& [count, extent] :
       {std::pair{3000, 12}, {2900, 12}, {0, 2}, {2000, 90}, {9000, 30}, {5, 3}}) {
    const CoordinateSet set(ctx(), coords(random_cells(random, 3, count, extent)));
    const SparseTensor x(set,
                         to_device(ctx(), random_array(random, {set.rows(), 1}, DType::float32)));
    const ModelValues expected = plain.run(ctx(), {{"x", x}});
    for (const auto& [name, value] : replayed.run(ctx(), {{"x", x}})) {
      const auto& actual = std::get<SparseTensor>(value);
      const auto& wanted = std::get<SparseTensor>(expected.at(name));
      EXPECT_EQ(floats(actual.feats()), floats(wanted.feats())) << count;
      EXPECT_EQ(rows_of(actual.set()), rows_of(wanted.set()));
      EXPECT_EQ(actual.set() == set, name == "y");
    }
  }
}

TEST_P(EveryBackend, ReplayTakesPointsOfAnyFormAndNamesBadOnes) {
  const Model model = Model::from_graph(kLabeller, weights(), {.replay = true});
  const Array points = array<double>({0, 1.9, 1, 0.3, NAN, 0, -1, -1.5}, {4, 2});
  for (int round = 0; round < 2; ++round) {
    EXPECT_THAT(ints(model(ctx(), Points{points})), ElementsAre(1, 1, -1, 0));
    EXPECT_THAT(ints(model(ctx(), Points{points.slice(0, 1, 3)})), ElementsAre(0, -1));
    EXPECT_THAT(ints(model(ctx(), Points{array<double>({0, 1.9, 1e30, 0}, {2, 2})})),
                ElementsAre(1, -1));
    EXPECT_THAT([&] { return model(ctx(), Points{points, array<int>({0, -3, 0, 0})}); },
                Fails("point 1"));
    EXPECT_THAT(ints(model(ctx(), Points{points, {}, array<int>({1})})),
                ElementsAre(1, -1, -1, -1));
    EXPECT_THAT(ints(model(ctx(), Points{points, array<int>({0, 1, 0, 0})})),
                ElementsAre(1, 0, -1, 0));
  }
}

TEST(Model, RefusesToReplayStepsThatWait) {
  const std::string joining = replaced(replaced(kUNet, R"(["down", "x"])", R"(["down"])"),
                                       R"(["x", "up"])", R"(["x", "up"], "join": "outer")");
  EXPECT_THAT([&] { return Model::from_graph(joining, weights(), {.replay = true}); },
              Fails("cannot be replayed"));
}

TEST_P(EveryBackend, VoxelFeaturesComeInTheOrderAsked) {
  using enum VoxelFeature;
  const Points points{array<float>({0.25, 0.75, -0.25, 3, 0.75, 0.5, INFINITY, 0}, {4, 2})};
  const std::vector features{offset_min, occupancy, offset_max, offset};
  const Voxels voxels = voxel_features(ctx(), points, {}, features, column({1, 2, 4, 8}));
  EXPECT_THAT(ints(voxels.inverse), ElementsAre(1, 0, 1, -1));
  EXPECT_EQ(floats(voxels.tensor.feats()),
            (std::vector{0.75, 0.0, 1.0, 0.75, 0.0, 0.75, 0.0, 2.0,  //
                         0.25, 0.5, 1.0, 0.75, 0.75, 0.5, 0.625, 2.5}));
}

TEST_P(EveryBackend, ModelRunsOnSeveralThreadsAtOnce) {
  const Model model = Model::from_graph(kUNet, weights());
  std::vector<std::jthread> threads;
  for (const float scale : {1.0F, 2.0F, 3.0F, 4.0F}) {
    threads.emplace_back([&, scale] {
      const SparseTensor x(line({3}), column({scale}));
      for (int i = 0; i < 20; ++i) {
        EXPECT_THAT(floats(model(ctx(), x).feats()), ElementsAre(101 * scale - 5));
      }
    });
  }
}

TEST(Model, UsesTheCallersAllocatorAndFreesValuesAtTheirLastUse) {
  struct Counting final : Allocator {
    int held = 0;
    int most = 0;
    std::shared_ptr<void> allocate(const Context& /*ctx*/, std::size_t bytes) override {
      const Array block = Context().empty({static_cast<std::int64_t>(bytes)}, DType::uint8);
      most = std::max(most, ++held);
      return {block.address(), [this, block](void*) { --held; }};
    }
  };
  std::string nodes;
  for (int i = 1; i <= 50; ++i) {
    nodes += std::string(i > 1 ? "," : "") + R"({"op": "activation", "kind": "tanh", "name": ")" +
             std::to_string(i) + R"(", "inputs": [")" + std::to_string(i - 1) + "\"]}";
  }
  const Model model = Model::from_graph(
      R"({"inputs": [{"name": "0", "kind": "array", "channels": 1}], "nodes": [)" + nodes +
          R"(], "outputs": [{"name": "y", "value": "50"}]})",
      {});
  const auto counting = std::make_shared<Counting>();
  std::ignore =
      model.run(Context({}, nullptr, counting), {{"0", Context().zeros({8, 1}, DType::float32)}});
  EXPECT_EQ(counting->most, 2);
  EXPECT_EQ(counting->held, 0);
}

TEST_P(EveryBackend, ModelNamesAnInputThatDoesNotFit) {
  const Model model = Model::from_graph(kUNet, weights());
  const auto run = [&](const ModelValues& inputs) {
    return [&model, this, inputs] { std::ignore = model.run(ctx(), inputs); };
  };
  EXPECT_THAT(run({}), Fails("\"x\" is missing"));
  EXPECT_THAT(run({{"z", column({1})}}), Fails("no input \"z\""));
  EXPECT_THAT(run({{"x", column({1})}}), Fails<TypeError>("must be a SparseTensor"));
  EXPECT_THAT(run({{"x", SparseTensor(line({0}, 2), column({1}))}}), Fails("stride (1, 1, 1)"));
  EXPECT_THAT(run({{"x", SparseTensor(line({0}), array<float>({1, 2}, {1, 2}))}}), Fails("(N, 1)"));
}

TEST(Model, RefusesAGraphThatCannotRun) {
  struct Case {
    std::string_view graph, part, with, message;
  };
  const std::string deep = "\"classes\": " + std::string(5000, '[');
  for (const Case& bad : std::initializer_list<Case>{
           {kUNet, "\"conv\"", "\"blur\"", "node \"down\" has the unknown operator \"blur\""},
           {kUNet, "\"stride\"", "\"strides\"", "unknown attribute \"strides\""},
           {kUNet, "\"stride\"", "\"weight\"", "the key \"weight\" twice"},
           {kUNet, "\"channels\": 1", "\"channels\": 2", "weight of shape (2, 2, "},
           {kUNet, "\"channels\": 1", "\"channels\": 1.5", "channels must be an integer"},
           {kUNet, "\"dims\": 3", "\"dims\": 2", "kernel_size needs 2 values"},
           {kUNet, "\"bias\": \"b\"", "\"bias\": \"scale\"", "bias of shape (1)"},
           {kUNet, "\"bias\": \"b\"", "\"bias\": \"c\"", "missing array \"c\""},
           {kUNet, "[3, 1, 1]", "[2, 1, 1]", "odd kernel_size"},
           {kUNet, "[3, 1, 1]", "1000001", "kMaxTaps"},
           {kUNet, "[\"x\"]", "[\"relu\"]", "neither an input nor an earlier node"},
           {kUNet, "[\"x\"]", "[]", "has 0 inputs"},
           {kUNet, "[\"x\", \"up\"]", "[\"x\", \"down\"]", "one coordinate set"},
           {kUNet, "[\"down\", \"x\"]", "[\"x\"]", "must divide the input's stride"},
           {kUNet, "\"unread\"", "\"down\"", "repeats the name"},
           {kLabeller, "\"voxel_size\": 2", "\"voxel_size\": 0", "must be a positive"},
           {kLabeller, "[\"offset\"]", "[\"height\"]", "no feature \"height\""},
           {kLabeller, "[\"offset\"]", "[]", "has 0 channels"},
           {kLabeller, "[\"v\"]", "[\"p\"]", "cannot take points"},
           {kLabeller, "\"low\", ", "", "names 1 classes"},
           {kLabeller, "\"classes\": ", deep, "kMaxNesting"},
       }) {
    EXPECT_THAT(
        [&] {
          std::ignore = Model::from_graph(replaced(bad.graph, bad.part, bad.with), weights());
        },
        Fails(std::string(bad.message)));
  }
}

TEST(Model, FileIsRefusedByNameIfNewerOrNotAModel) {
  const ScratchFolder folder;
  const auto path = folder.path() / "net.safetensors";
  io::write_tensors(path, {weights(), {{"voxlace.version", "3"}}});
  EXPECT_THAT([&] { Model{path}; }, Fails("format version 3"));
  io::write_tensors(path, {weights()});
  EXPECT_THAT([&] { Model{path}; }, Fails("not a voxlace model"));
}

TEST(Model, DamagedFileIsRefusedOrRuns) {
  const ScratchFolder folder;
  const auto path = folder.path() / "net.safetensors";
  Model::from_graph(kUNet, weights()).save(path);
  const Context host;
  const SparseTensor x(host, host_coords({{0, 3, 0, 0}}, 4), host.zeros({1, 1}, DType::float32));
  EXPECT_EQ(Model(path)(host, x).feats().rows(), 1);
  check_damage(path, [&] { std::ignore = Model(path)(host, x); });
}

}  // namespace
}  // namespace voxlace::test
