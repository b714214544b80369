#include "voxlace/tiling.h"

#include "scratch_folder.h"
#include "support.h"
#include "tiling/receptive_field.h"
#include "voxlace/simulation.h"

namespace voxlace::test {
namespace {

TEST(Tiling, TheGroundModelReaches78VoxelsFromAnAlignedTile) {
  // Back from the output, a tile grows by 1 cell at strides 1, 2, 4 and 8 and by 2 at stride 16,
  // which makes 3 cells there. Each finer level doubles that and adds 2: 8, 18, 38, 78.
  const Model model("ground");
  const tiling::ReceptiveField field(model, *point_output(model));
  const tiling::Box reach = field.around({{{{0, 159}, {-32, -1}, {0, 15}}}});
  EXPECT_EQ(reach.axes[0].least, -78);
  EXPECT_EQ(reach.axes[0].greatest, 159 + 78);
  EXPECT_EQ(reach.axes[1].least, -32 - 78);
}

TEST(Tiling, TilesMayRunInAnyOrderButNoneMayBeMissing) {
  const ScratchFolder folder;
  const Scan scan = simulate_scan({.sensor = Sensor::beams16, .thinning = 0.5});
  io::write_points(folder.path() / "in.ply", {scan.points});
  const Context ctx;
  const Model model("ground");
  const TiledModel tiled(model);
  TiledFile file(ctx, tiled, folder.path() / "in.ply", folder.path() / "out.ply",
                 {.tiles = {.size = 30}});
  ASSERT_GT(file.count(), 2);
  EXPECT_THROW(file.keep(0, ctx.zeros({0}, DType::int32)), ValueError);
  EXPECT_THROW((void)file.tile(file.count()), ValueError);
  for (std::int64_t index = file.count() - 1; index >= 0; --index) {
    EXPECT_THROW(file.finish(), ValueError);
    file.keep(index, tiled.run(ctx, file.tile(index)));
  }
  EXPECT_EQ(file.finish().points, scan.points.rows());
  EXPECT_EQ(to_vector<std::int32_t>(
                ctx, io::read_points(folder.path() / "out.ply").find("label")->values),
            to_vector<std::int32_t>(ctx, model(ctx, Points{scan.points})));
}

}  // namespace
}  // namespace voxlace::test
