#include <algorithm>
#include <cstdio>
#include <fstream>
#include <iterator>

#include "common.h"
#include "voxlace/picture.h"
#include "voxlace/simulation.h"

namespace voxlace::cli {
namespace {

/// Intersection over union of the points labelled 1 and those that the simulator put on the ground.
double ground_iou(const Scan& scan, const Array& labels) {
  double both = 0;
  double either = 0;
  for (std::int64_t i = 0; i < labels.rows(); ++i) {
    const bool truth = is_ground(static_cast<Surface>(scan.surfaces.data<std::uint8_t>()[i]));
    const bool found = labels.data<std::int32_t>()[i] == 1;
    both += truth && found ? 1 : 0;
    either += truth || found ? 1 : 0;
  }
  return both / either;
}

/// The labels in `path`, if it is the scan as an earlier demo wrote it.
std::optional<Array> earlier_labels(const fs::path& path, const Scan& scan) try {
  const io::PointCloud cloud = io::read_points(path);
  const bool is_own = cloud.fields.size() == 1 && cloud.fields[0].name == "label" &&
                      cloud.fields[0].values.dtype() == DType::int32 &&
                      cloud.positions.dtype() == DType::float32 &&
                      std::ranges::equal(cloud.positions.span<float>(), scan.points.span<float>());
  return is_own ? std::optional(cloud.fields[0].values) : std::nullopt;
} catch (const Error&) {
  return std::nullopt;
}

/// The user named neither file, so only an earlier demo's may be replaced.
void check_nothing_is_lost(const fs::path& cloud, const fs::path& picture, const Scan& scan) {
  const std::optional<Array> labels = earlier_labels(cloud, scan);
  if (!labels) check_nothing_is_at(cloud);
  std::ifstream file(picture, std::ios::binary);
  const std::vector<std::uint8_t> older(std::istreambuf_iterator<char>(file), {});
  if (!labels || older != render_png(scan.points, *labels)) check_nothing_is_at(picture);
}

}  // namespace

int demo(const DemoOptions& options) {
  const Context ctx = options.compute.start();
  make_folder(options.folder);
  std::printf("voxlace demo on %s\n", describe(ctx, options.compute.dtype).c_str());

  Stopwatch watch;
  const auto stage = [&](const char* name, const std::string& detail) {
    std::printf("  %-18s %8.1f ms  %s\n", name, watch.lap(), detail.c_str());
  };

  const Scan scan = simulate_scan({.seed = 8});  // a street with cars and trees
  stage("simulate a street", std::to_string(scan.points.rows()) + " points");

  const fs::path cloud = options.folder / "street.ply";
  const fs::path picture = options.folder / "street.png";
  if (!options.overwrite) check_nothing_is_lost(cloud, picture, scan);
  watch.lap();

  const Model model("ground", {options.compute.dtype});
  stage("load the network", std::to_string(model.info().parameters) + " parameters");

  Array labels = to_host(ctx, model(ctx, Points{scan.points}));
  stage("label, first run", "packs the weights and finds memory");
  labels = to_host(ctx, model(ctx, Points{scan.points}));
  stage("label, next run", "points in, labels out");

  io::write_result(cloud, {scan.points}, labels);
  stage("write the cloud", cloud.string());

  write_png(picture, scan.points, labels);
  stage("draw the picture", picture.string());

  LabelCounts counts(model);
  counts.add(labels);
  std::printf("%s; ground IoU against the simulator's own labels: %.3f\n",
              counts.describe().c_str(), ground_iou(scan, labels));
  return 0;
}

}  // namespace voxlace::cli
